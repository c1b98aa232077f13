# The ReMVL-Net paper's studies on StudentLife, sized for a laptop: width 64, few epochs, 3 seeds.
#   mobility study conf/study-studentlife.yaml study.name=ablate     or sweep
name: studentlife
timezone: America/New_York
workspace: ../runs/studentlife-paper
input:
  fixes: ../../shared/data/studentlife/gps
  user_from: file
stays: {method: paper}
# The batch, rate and epochs were chosen on validation, whose score peaks by the fifth epoch.
model: {name: remvl, width: 64, feed_forward: 64, batch_size: 256, min_steps: 1, learning_rate: 0.006, epochs: 6, precision: fp32,
        optimizer: adam, weight_decay: 0.0001, schedule: constant, clip_norm: null, patience: 5}
study:
  name: ablate
  seeds: 3
  sweep: {width: [32, 64, 128]}
