# The TPRM paper's setting: yellow-taxi trips with coordinates, in the 2,000 busiest 0.002 degree cells.
# docs/destination.md says where to get the files.
name: nyc
task: destination
timezone: America/New_York
workspace: ../runs/nyc
input:
  trips: ../../shared/data/nyc/yellow_2009_2016_sample.parquet # or a folder of monthly files
  pois: ../../shared/data/nyc/foursquare_venues.csv
  boundary: ../../shared/data/nyc/boroughs.geojson
model: flow
