# NOT RUN: the ReMVL-Net paper's studies at its own size, with its five seeds. They want a GPU or a cluster.
#   mobility study conf/study-studentlife-full.yaml study.name=compare     or ablate, or sweep
name: studentlife
timezone: America/New_York
workspace: ../runs/studentlife-paper
input:
  fixes: ../../shared/data/studentlife/gps
  user_from: file
stays: {method: paper}
model: remvl
study: {name: compare, seeds: 5}
