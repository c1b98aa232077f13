# StudentLife (Wang, Campbell et al., Dartmouth): 49 students' phones over nine weeks.
# Paths are relative to this file. Without roads, places are H3 cells.
name: studentlife
task: next-location
timezone: America/New_York
workspace: ../runs/studentlife
input:
  fixes: ../../shared/data/studentlife/gps
  user_from: file  # gps_u00.csv holds the user gps_u00
