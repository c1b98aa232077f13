import math
from types import SimpleNamespace

import numpy as np
import pytest

from mobility.core.geometry import distance_m
from mobility.learning.job import Job, Worker
from mobility.sources.synthetic.city import ZONES, to_lon_lat
from mobility.tasks.destination.flows import Flows
from mobility.tasks.destination.functions import Functions, find_functions
from mobility.tasks.destination.regions import Regions


def regions_in(taxis, kind, margin_m=0):
    zone, regions = ZONES[kind], taxis.table("regions")
    centre = to_lon_lat(np.array([zone.x_m, zone.y_m]))
    return regions["region_id"][distance_m(regions["lon"], regions["lat"], *centre) < zone.radius_m + margin_m]


@pytest.mark.parametrize(
    ("kind", "slot"),
    [("office", "weekday 08-10"), ("nightlife", "weekend 00-02"), ("airport", "weekday 06-08")],
)
def test_a_planted_zone_is_recovered_as_a_function_with_its_categories(taxis, trained, kind, slot):
    run, ids = trained("flow"), regions_in(taxis, kind)
    shares = run.table("region_functions").query("slot_name == @slot")
    strongest = shares.loc[shares.groupby("region_id")["share"].idxmax()].set_index("region_id")["function"]
    (function,) = strongest[ids].unique()
    top = run.table("functions").query("function == @function")["category"]
    assert set(top[: len(ZONES[kind].categories)]) == set(ZONES[kind].categories)
    all_day = run.table("region_functions").groupby(["region_id", "function"])["share"].mean().unstack()
    assert set(all_day.index[all_day[function] > 0.5]) <= set(regions_in(taxis, kind, margin_m=300))


def leaders(shares):
    return shares.loc[shares.groupby(["region_id", "slot"])["share"].idxmax()]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_each_district_gets_its_own_function_and_a_thin_region_none(taxis, seed):
    regions = Regions.read(taxis.tables)
    train = Flows.read(Job(taxis.tables, None, "UTC", seed, None), regions, Worker()).totals["train"]
    train.arrivals[0], train.departures[0] = 29 * np.eye(1, 168), 0
    rows = find_functions(regions, train, len(ZONES), "paper", seed).region_rows("nmf", regions, train).to_pandas()
    assert set(rows["label"][rows["region_id"] == regions.ids[0]]) == {"unclear"}
    rows = leaders(rows)
    for kind, zone in ZONES.items():
        labels = rows["label"][rows["region_id"].isin(regions_in(taxis, kind))]
        (label,) = set(labels) - {"unclear"}
        assert set(label.split(", ")) <= set(zone.categories)
        assert (labels == label).mean() > 0.75


def test_tprms_labels_name_what_is_in_the_regions_that_they_lead(taxis, trained):
    rows = leaders(trained("tprm").table("region_functions").query("model == 'tprm'"))
    first = trained("tprm").table("functions").query("model == 'tprm' and rank == 1").set_index("function")["category"]
    right = [
        first[rows["function"][rows["region_id"].isin(regions_in(taxis, kind))]].isin(zone.categories).mean()
        for kind, zone in ZONES.items()
    ]
    assert np.mean(right) > 0.5  # a sixth by chance, with the unclear ones counted too


def test_a_label_that_a_regions_pois_do_not_bear_out_is_unclear():
    pois, blank, trips = np.array([[9.0, 0], [0, 9], [0, 0], [9, 0]]), np.zeros(4), np.ones((4, 168))
    regions = Regions(blank, blank, blank, blank, np.array(["Mall", "Park"]), pois, pois)
    shares = np.array([[[0.7, 0.1, 0.1, 0.1]]] * 3 + [[[0.28, 0.24, 0.24, 0.24]]])
    functions = Functions(np.array([[1.0, 0], [0, 1], [0, 1], [0, 1]]), shares, "paper")
    train = SimpleNamespace(arrivals=trips, departures=trips)
    assert functions.unclear(regions, train)[:, 0].tolist() == [False, True, True, True]


def test_every_region_has_a_whole_mixture_in_every_slot_by_both_methods(trained):
    totals = trained("tprm").table("region_functions").groupby(["model", "region_id", "slot"])["share"].sum()
    assert len(totals) == 2 * 250 * 24
    assert totals.to_numpy() == pytest.approx(1, abs=1e-5)
    assert set(trained("tprm").table("functions").groupby(["model", "function"]).size()) == {10}


def test_a_regions_nearest_vector_lies_in_its_own_zone(taxis, trained):
    vectors = trained("flow").table("region_vectors").set_index("region_id")["vector"]
    matrix = np.stack(vectors)
    nearest = np.linalg.norm(matrix[:, None] - matrix, axis=2).argsort(axis=1)[:, 1]
    inside = vectors.index.isin(regions_in(taxis, "nightlife"))
    assert set(vectors.index[nearest[inside]]) <= set(regions_in(taxis, "nightlife", margin_m=300))


@pytest.mark.parametrize(
    ("second", "npmi"),
    [([1, 1, 0, 0], 1), ([0, 0, 1, 1], -1), ([1, 0, 1, 0], 0), ([1, 0, 0, 0], math.log(2, 4))],
)
def test_coherence_is_npmi_over_regions(second, npmi):
    pois, blank = np.array([[1, 1, 0, 0], second], float).T, np.zeros(4)
    regions = Regions(blank, blank, blank, blank, np.array(["a", "b"]), pois, pois)
    assert Functions(np.ones((1, 2)), blank, "paper").coherence(regions) == pytest.approx(npmi)
