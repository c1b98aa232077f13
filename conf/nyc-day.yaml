# One whole day, dense enough to score the time until the next trip.
name: nyc-day
task: destination
timezone: America/New_York
workspace: ../runs/nyc-day
input:
  trips: ../../shared/data/nyc/yellow_2015-12-01.parquet
  pois: ../../shared/data/nyc/foursquare_venues.csv
  boundary: ../../shared/data/nyc/boroughs.geojson
trips:
  split_each_hour: true # train on minutes 0-48 of every hour, validate on 48-54, test on 54-60
model: flow
