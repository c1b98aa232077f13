# Green taxis by zone, from raw trips.
name: nyc-green
task: demand
timezone: America/New_York
workspace: ../runs/nyc-green
input:
  trips: ../../shared/data/nyc/green_2020_2021
  zones: ../../shared/data/nyc/taxi_zones/taxi_zones.shp
  columns:
    zone_id: OBJECTID # the shapefile's LocationID repeats 56 and 103, and so lacks 57, 104 and 105
