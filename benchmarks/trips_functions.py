"""Prints a trained New York project's regional functions, and the strongest in three well-known places.

python benchmarks/trips_functions.py conf/nyc.yaml [key=value ...]
"""

import sys

import mobility
from mobility.core.geometry import distance_m

# Longitude, latitude, radius in metres, and the slots that count.
PLACES = {
    "Midtown, weekday mornings": (-73.980, 40.756, 500, "weekday 0[68]"),
    "Lower East Side, weekend nights": (-73.987, 40.720, 400, "weekend (22|00|02)"),
    "JFK, at any time": (-73.783, 40.645, 1500, "week"),
}


def main(config: str, *overrides: str) -> None:
    project = mobility.open(config, *overrides)
    for (model, function), rows in project.table("functions").sort_values("rank").groupby(["model", "function"]):
        print(model, function, ", ".join(rows["category"]))
    shares = project.table("region_functions").merge(project.table("regions"), on="region_id")
    for place, (lon, lat, radius_m, slots) in PLACES.items():
        there = (distance_m(shares["lon"], shares["lat"], lon, lat) < radius_m) & shares["slot_name"].str.match(slots)
        for model, rows in shares[there].groupby("model"):
            means, unclear = rows.groupby("function")["share"].mean(), (rows["label"] == "unclear").mean()
            print(f"{place}: {model}: function {means.idxmax()} ({means.max():.0%}); {unclear:.0%} unclear")
    print("Unclear in all:", (shares["label"] == "unclear").groupby(shares["model"]).mean().round(2).to_dict())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
