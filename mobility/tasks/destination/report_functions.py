"""The report's maps of what each region is for."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from ...report import charts, maps
from ...report.parts import Figure, Link, ReportInputs

_TITLES = {"nmf": "Regional functions", "tprm": "TPRM's regional functions"}
_UNCLEAR = "unclear"  # a label in `region_functions`
_WHY_UNCLEAR = "Few trips, or no function that the POIs bear out"
_MAX_CLASSES = 500_000  # regions times slots on one map


def function_figures(inputs: ReportInputs, places: maps.Places | None) -> Iterator[Figure]:
    functions = inputs.tables.read("functions").to_pandas().sort_values(["function", "rank"])
    # A category that weighs next to nothing in a function is no part of what it means.
    heaviest = functions.groupby(["model", "function"])["weight"].transform("max")
    functions["category"] = functions["category"].where(functions["weight"] > 0.02 * heaviest)
    for model, title in _TITLES.items():
        legend = [
            maps.entry(
                (*charts.PALETTE, charts.GREY)[min(number, len(charts.PALETTE))],
                of["label"].iloc[0],
                ", ".join(name for name in of["category"].dropna() if name not in of["label"].iloc[0].split(", ")),
            )
            for number, of in functions[functions["model"] == model].groupby("function")
        ]
        if legend and places:
            yield _map(inputs, places, model, legend)
        elif legend:
            rows = [[Link(entry["label"], -1), Link(entry["note"], -1)] for entry in legend]
            yield Figure(title, "", table=[["function", "further categories"], *rows], wide=True)


def _map(inputs: ReportInputs, places: maps.Places, model: str, legend: list[dict]) -> Figure:
    ids, own = places.rows.index, f"FROM region_functions WHERE model = '{model}'"
    slots = inputs.tables.query(f"SELECT DISTINCT slot, slot_name {own} ORDER BY 1")["slot_name"].to_pylist()
    # The last row of each takes the regions that are not drawn.
    shares, clear = (
        np.zeros((len(ids) + 1, len(slots), len(legend)), np.float32),
        np.ones((len(ids) + 1, len(slots)), bool),
    )
    for rows in inputs.tables.scan(
        "region_functions", ["region_id", "slot", "function", "label", "share"], f"model = '{model}'"
    ):
        named = rows["region_id"].combine_chunks().dictionary_encode()
        region = ids.get_indexer(named.dictionary.to_pandas())[named.indices]
        shares[region, rows["slot"], rows["function"]] = rows["share"]
        clear[region, rows["slot"]] = pc.not_equal(rows["label"], _UNCLEAR)
    shares, clear = shares[:-1], clear[:-1]
    mix = shares.mean(axis=1) * clear.any(axis=1, keepdims=True)
    places.add_shares(model, "Mix of functions, over the week", legend, mix, f"Unclear. {_WHY_UNCLEAR}.")
    every = clear.size // _MAX_CLASSES + 1
    picture = maps.draw(
        legend + [maps.entry(charts.PALE, _UNCLEAR, _WHY_UNCLEAR)] * (not clear.all()),
        np.where(clear, shares.argmax(axis=2), len(legend)).T[::every],
        control="Time slot",
        views=slots[::every],
        view=(4 if len(slots) == 24 else 8) // every,
        details=[model, "hours", "observed"],
    )
    caption = (
        "Each region's leading function in the time slot. A function is named by its top POI categories, or its peak."
    )
    return Figure(_TITLES[model], caption, picture, wide=True)
