# Foursquare check-ins in New York (Yang, Zhang, Zheng and Yu, 2015), in a rebuild of the GETNext / STHGCN
# split. The file's split and is_target columns fix the protocol. Paths are relative to this file.
name: foursquare
task: next-location
timezone: America/New_York
workspace: ../runs/foursquare
input:
  visits: ../../shared/data/benchmarks/foursquare_nyc_visits.csv
stays: {method: paper}  # for its rule of home and work
