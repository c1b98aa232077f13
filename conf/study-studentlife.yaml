# The ReMVL-Net paper's studies on StudentLife, sized for a laptop: width 64, 10 epochs, 3 seeds.
#   mobility study conf/study-studentlife.yaml study.name=compare     or ablate, or sweep
name: studentlife
timezone: America/New_York
workspace: ../runs/studentlife
input:
  fixes: ../../shared/data/studentlife/gps
  user_from: file
model: {name: remvl, width: 64, feed_forward: 64}
study:
  name: compare
  seeds: 3
  max_epochs: 10
  sweep: {width: [32, 64, 128]}
