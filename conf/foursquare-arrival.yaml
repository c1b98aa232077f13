# foursquare.yaml, but the model is told when the next check-in happens. That is an easier question, so
# compare its scores only with other models that are told. Paths are relative to this file.
name: foursquare-arrival
task: next-location
timezone: America/New_York
workspace: ../runs/foursquare-arrival
input:
  visits: ../../shared/data/benchmarks/foursquare_nyc_visits.csv
stays: {method: paper}  # for its rule of home and work
model:
  name: habit
  arrival_time: true  # the served model then needs an arrival_at for every user
