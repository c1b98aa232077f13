# The 180-region benchmark, for benchmarks/trips_region_vectors.py. Training never reads its labels.
name: nyc-manhattan
task: destination
timezone: America/New_York
workspace: ../runs/nyc-manhattan
input:
  trips: ../../shared/data/nyc/yellow_2009_2016_sample.parquet
  zones: ../../shared/data/benchmarks/manhattan_180.geojson
  pois: ../../shared/data/nyc/foursquare_venues.csv
model: flow
