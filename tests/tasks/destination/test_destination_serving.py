import copy
import shutil

import numpy as np
import pandas as pd
import pytest

import mobility
from mobility import MobilityError
from mobility.core.geometry import distance_m
from mobility.sources.synthetic.city import ZONES, to_lon_lat
from mobility.tasks.destination import train as training

MONDAY_MORNING, FRIDAY_NIGHT = "2024-03-04 08:15", "2024-03-08 22:15"


def centre(kind):
    return to_lon_lat(np.array([ZONES[kind].x_m, ZONES[kind].y_m]))


def ask(kind, *times):
    return pd.DataFrame({"started_at": times, "origin_lon": centre(kind)[0], "origin_lat": centre(kind)[1]})


def test_the_registered_model_sends_people_to_work_by_day_and_out_at_night(taxis, tmp_path):
    shutil.copytree(taxis.workspace.tables, tmp_path / "tables")
    project = mobility.open(
        taxis.config.file, f"workspace={tmp_path}", "regions.count=250", "ray.workers=0", "model.epochs=4"
    )
    project.run()
    answers = project.model().predict(ask("residential", MONDAY_MORNING, FRIDAY_NIGHT), params={"top": 3})
    assert answers[["row", "rank"]].to_numpy().tolist() == [[row, rank] for row in (0, 1) for rank in (1, 2, 3)]
    for (_, rows), kind in zip(answers.groupby("row"), ("office", "nightlife"), strict=True):
        assert distance_m(rows["lon"], rows["lat"], *centre(kind)).max() < ZONES[kind].radius_m + 150
    assert {"functions", "region_functions", "region_vectors", "predictions"} <= set(project.tables.names())


@pytest.mark.parametrize("name", ["flow", "counts", "tprm"])
def test_serving_gives_the_probabilities_that_were_scored(taxis, trained, name):
    trips = taxis.table("trips")
    origin = trips.query("split == 'test'")["origin_id"].mode()[0]
    own = trips[trips["origin_id"] == origin].reset_index(drop=True)
    served = trained(name).predictor().predict(own.drop(columns=["origin_id", "destination_id"]), top=1)
    scored = trained(name).table("predictions").query("model == @name and origin_id == @origin")
    assert len(scored) > 5
    assert served["probability"][own["split"] == "test"].to_numpy() == pytest.approx(
        scored.sort_values("started_at")["top_probability"].to_numpy(), rel=1e-4
    )


def test_the_model_assigns_origins_to_regions_as_spark_did(taxis, trained):
    trips = taxis.table("trips")[::20]
    trips = trips[trips["origin_id"].isin(taxis.table("regions")["region_id"])]
    served = trained("counts").predictor().predict(trips[["started_at", "origin_lon", "origin_lat"]], top=1)
    assert served["origin_region_id"].tolist() == trips["origin_id"].tolist()


def test_an_origin_outside_every_region_is_answered_as_the_nearest_but_has_no_rate(trained):
    outside = ask("airport", MONDAY_MORNING).assign(origin_lon=-29.9)
    answers = trained("flow").predictor().predict(outside, top=1000)
    assert len(answers) == 250 and answers["probability"].sum() == pytest.approx(1, abs=1e-4)
    nearest = answers.set_index("region_id").loc[answers["origin_region_id"][0]]
    assert distance_m(nearest["lon"], nearest["lat"], *centre("airport")) < 600
    assert answers["next_trip_s"].isna().all()


def test_only_tprm_reads_the_finished_trips_among_its_rows(trained):
    question = ask("office", MONDAY_MORNING)
    end = dict(zip(("destination_lon", "destination_lat"), centre("airport"), strict=True))
    earlier = ask("office", "2024-03-04 07:00").assign(finished_at="2024-03-04 07:20", **end)

    def moved(name, other):
        model = trained(name).predictor()
        alone, beside = (
            model.predict(rows, top=1)["probability"][0] for rows in (question, pd.concat([question, other]))
        )
        return abs(alone - beside) > 1e-6

    assert moved("tprm", earlier)
    assert not moved("tprm", ask("office", "2024-03-04 07:00")) and not moved("flow", earlier)


def test_the_next_trip_from_the_bars_comes_sooner_at_closing_time(trained):
    answers = trained("flow").predictor().predict(ask("nightlife", "2024-03-09 02:00", MONDAY_MORNING), top=1)
    assert answers["next_trip_s"][0] < 600 and answers["next_trip_s"][1] > 6 * 3600


def test_expected_trips_add_up_to_what_such_an_hour_has_seen(taxis, trained):
    flows = taxis.table("flows").query("split == 'train' and hour_of_week == 8")
    seen = flows.query("origin_id != 'other' and destination_id != 'other'")["trips"].sum() / 3  # Mondays
    expected = trained("flow").predictor().expected_trips(MONDAY_MORNING, min_trips=0)
    assert expected.query("destination_id != 'other'")["trips"].sum() == pytest.approx(seen, rel=0.1)
    assert set(expected["hour"]) == {pd.Timestamp("2024-03-04 08:00", tz=taxis.config.timezone)}


def test_a_thin_sample_still_gives_most_of_its_expected_trips(trained):
    predictor = copy.copy(trained("flow").predictor())
    predictor.rates = predictor.rates / 1000
    given, every = (predictor.expected_trips(MONDAY_MORNING, least) for least in (None, 0))
    assert given["trips"].sum() == pytest.approx(predictor.rates[:, 8] @ predictor.levels.values[-1], rel=1e-4)
    given, every = (rows.query("destination_id != 'other'")["trips"] for rows in (given, every))
    assert every.max() < 0.01
    assert given.sum() > 0.8 * every.sum()
    assert len(given) < len(every) / 2


def test_the_stored_model_scores_validation_as_training_did(taxis, trained):
    run = trained("flow")
    total, count = np.sum(
        [run.predictor().score_validation(rows) for rows in training.validation_rows(taxis.tables)], axis=0
    )
    assert -total / count == pytest.approx(run.metrics["validation"]["flow"]["log_loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"started_at": ["soon"], "origin_lon": -30, "origin_lat": 38}, "Row 0 .* unreadable time"),
        ({"started_at": [MONDAY_MORNING]}, "no column for origin_lon and origin_lat"),
        ({"started_at": [MONDAY_MORNING], "origin_zone": 161}, "no zone '161'. Give origin_lon"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused_with_the_reason(trained, rows, message):
    with pytest.raises(MobilityError, match=message):
        trained("counts").predictor().predict(pd.DataFrame(rows))
