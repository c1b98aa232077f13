# Pings of San Francisco cabs, a file per cab (Piorkowski, Sarafijanovic-Djukic and Grossglauser; Cabspotting).
name: cabs
task: destination
timezone: America/Los_Angeles
workspace: ../runs/cabs
input:
  pings: ../../shared/data/cabs
  header: [lat, lon, occupied, time]
model: flow
