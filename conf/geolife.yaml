# GeoLife 1.3 (Zheng, Xie, Ma et al., Microsoft Research Asia) on Beijing's road blocks (OpenStreetMap).
# Paths are relative to this file. `fixes` may also be the Data folder of the original .plt download.
name: geolife
task: next-location
timezone: Asia/Shanghai
workspace: ../runs/geolife
input:
  fixes: ../../shared/data/geolife/fixes
  roads: ../../shared/data/geolife/beijing_roads_2012.geojson
