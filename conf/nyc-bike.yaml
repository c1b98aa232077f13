# NYCBike1, with ST-SSL's periods.
name: nyc-bike
task: demand
timezone: America/New_York
workspace: ../runs/nyc-bike
input:
  counts: ../../shared/data/demand/nyc_bike_2014.parquet
split:
  validation_from: 2014-08-08 01:00
  test_from: 2014-08-26
