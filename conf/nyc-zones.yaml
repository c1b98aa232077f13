# Trips as TLC serves them today, with zone ids. Older files with coordinates may lie in the same folder.
name: nyc-zones
task: destination
timezone: America/New_York
workspace: ../runs/nyc-zones
input:
  trips: ../../shared/data/nyc/layouts
  zones: ../../shared/data/nyc/taxi_zones/taxi_zones.shp
  pois: ../../shared/data/nyc/foursquare_venues.csv
  columns:
    zone_id: OBJECTID # the shapefile's LocationID repeats 56 and 103, and so lacks 57, 104 and 105
model: flow
