# NOT RUN: the TPRM paper's robustness study with no cap on epochs.
name: nyc-robustness
timezone: America/New_York
workspace: ../runs/nyc-robustness
input:
  trips: ../../shared/data/nyc/yellow_2009_2016_sample.parquet
  pois: ../../shared/data/nyc/foursquare_venues.csv
  boundary: ../../shared/data/nyc/boroughs.geojson
split: {validation: 0.05, test: 0.05}  # so that up to 90% of the trips can train
model: tprm
study: {name: robustness, seeds: 5}
