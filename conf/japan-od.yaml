# Daily trips between prefectures, with ODCRN's test period. The last 66 of its training days validate.
name: japan-od
task: demand
timezone: Asia/Tokyo
workspace: ../runs/japan-od
input:
  counts: ../../shared/data/demand/japan_od_2020.parquet
demand:
  horizon: 7
split:
  validation_from: 2020-10-01
  test_from: 2020-12-06
