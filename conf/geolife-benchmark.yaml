# Hong et al.'s GeoLife benchmark: ready-made visits whose split and is_target columns fix the protocol.
# Paths are relative to this file.
name: geolife-benchmark
task: next-location
timezone: Asia/Shanghai
workspace: ../runs/geolife-benchmark
input:
  visits: ../../shared/data/benchmarks/geolife_visits.csv
stays: {method: paper}  # for its rule of home and work
