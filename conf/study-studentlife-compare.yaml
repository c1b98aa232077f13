# The ReMVL-Net paper's Table 2 on StudentLife, sized for a laptop: 3 seeds and at most 12 epochs.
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
  name: compare
  seeds: 3
  max_epochs: 12
  variants:  # GETNext at its published width is far slower than the others
    getnext: {name: getnext, width: 32, feed_forward: 256, learning_rate: 0.002}
