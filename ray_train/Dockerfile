# NOT RUN: this image has not been built. From the clone's root:
#   docker build -f ray_train/Dockerfile -t YOUR_REGISTRY/mobility:0.1.0 .
FROM python:3.11-slim
# KubeRay's health probes use wget. The torch wheel brings CUDA, and training needs no Java.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY mobility source/mobility
RUN cp pyproject.toml README.md source && pip install --no-cache-dir -c constraints.txt ./source && rm -rf source
COPY ray_train ray_train
# Without this file, Ray asks cloud metadata addresses at start-up.
RUN useradd --create-home ray && echo '{}' > /home/ray/ray_bootstrap_config.yaml
USER ray
# GKE mounts the NVIDIA driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=true
