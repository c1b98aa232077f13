# NOT RUN: this job has not been tried on a Kubernetes cluster or a GPU.
# It trains on two GPU workers. The secret holds the AWS_* variables, and the config names a workspace on
# S3 and an MLflow server.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mobility-train
spec:
  entrypoint: >-
    python /app/ray_train/train.py s3://YOUR_BUCKET/city.yaml
    ray.workers=2 ray.use_gpu=true ray.cpus_per_worker=4
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.60.1
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/mobility:0.1.0
              envFrom: &credentials [{secretRef: {name: mobility-s3}}]
              resources: {limits: {cpu: 2, memory: 8Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources: {limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}}
