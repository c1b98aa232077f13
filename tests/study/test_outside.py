"""`export samples` and `evaluate`: the protocol for models that run elsewhere."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from mobility import MobilityError
from mobility.cli import commands

KEY = ["user_id", "position"]


@pytest.fixture
def targets(phones):
    return phones.table("visits").query("is_target and split == 'test'")[[*KEY, "place_id"]].reset_index(drop=True)


@pytest.fixture
def scored(phones, tmp_path):
    def score(guesses):
        guesses.to_csv(tmp_path / "theirs.csv", index=False)
        return phones.evaluate(tmp_path / "theirs.csv")

    return score


def test_our_model_scores_the_same_through_the_samples_as_in_its_run(phones, scored, tmp_path):
    phones.export("samples", tmp_path / "samples.parquet")
    samples = pd.read_parquet(tmp_path / "samples.parquet").query("split == 'test'")
    model, parts = phones.model(), []
    for sample in samples[::4].itertuples():
        current = {"place_id": sample.current_place_id, "started_at": sample.current_started_at}
        visits = pd.DataFrame([*sample.history, current])[["place_id", "started_at"]].assign(user_id=sample.user_id)
        parts.append(model.predict(visits, params={"top": 6}).assign(position=sample.position))
    found = scored(pd.concat(parts))["models"]["theirs.csv"]
    theirs, ours = (phones.results(name).set_index(KEY)["rank"] for name in ("theirs.csv", "rnn"))
    assert theirs.dropna().tolist() == ours[theirs.dropna().index].tolist()
    assert found["missing"] == len(samples) - len(parts) == theirs.isna().sum()
    assert found["acc@10"] == len(parts) / len(samples)
    assert phones.compare("theirs.csv", "rnn", by="model")["lead"].max() < 0


def test_no_sample_holds_anything_later_than_its_question(prepared, tmp_path):
    for name in ("samples.parquet", "samples.csv"):
        prepared.export("samples", tmp_path / name)
    samples, visits = pd.read_parquet(tmp_path / "samples.parquet"), prepared.table("visits").set_index(KEY)
    assert sorted(map(tuple, samples[KEY].to_numpy())) == sorted(visits.query("is_target").index)
    before = visits.loc[list(zip(samples["user_id"], samples["position"] - 1, strict=True))]
    assert (before["finished_at"].array > before["last_seen_at"].array).any()  # so the `visits` table would leak
    assert samples["current_place_id"].tolist() == before["place_id"].tolist()
    assert (samples.select_dtypes("datetimetz").max(axis=1) == before["last_seen_at"].array).all()
    for sample, text in zip(samples.itertuples(), pd.read_csv(tmp_path / "samples.csv")["history"], strict=True):
        assert len(sample.history) == min(sample.position - 1, 63)
        assert all(visit["finished_at"] <= sample.current_started_at for visit in sample.history)
        assert [visit["place_id"] for visit in json.loads(text)] == [visit["place_id"] for visit in sample.history]


@pytest.mark.parametrize(
    ("ranked", "acc", "mrr"),
    [
        ([(1, "wrong"), (2, "right")], 0, 1 / 2),
        ([(0, "wrong"), (1, "right")], 0, 1 / 2),
        ([(1, "right"), (1, "wrong")], 1 / 2, 3 / 4),
        ([(3, "right")], 0, 1 / 3),
        ([(2, "right"), (1, "right")], 1, 1),
        ([(1, "wrong"), (None, "right")], 0, 0),
    ],
    ids=["second", "from zero", "a tie", "a gap", "named twice", "no rank"],
)
def test_ranks_by_hand(targets, scored, ranked, acc, mrr):
    places = {"right": targets["place_id"], "wrong": np.where(targets["place_id"] == "0", "1", "0")}
    found = scored(pd.concat(targets.assign(rank=rank, place_id=places[which]) for rank, which in ranked))
    assert [found["models"]["theirs.csv"][key] for key in ("acc@1", "mrr", "missing")] == pytest.approx([acc, mrr, 0])


def test_ids_that_another_tool_read_as_numbers_are_found(targets, scored):
    found = scored(targets.astype({"user_id": int, "place_id": float}).assign(rank=1))
    assert (found["models"]["theirs.csv"]["acc@1"], found["validation"]) == (1, {})


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda rows: rows.assign(position=1), "None of the .* guesses"),
        (lambda rows: rows.assign(place_id="home"), "is a place of these tables"),
        (lambda rows: rows.assign(rank=0.7), "not a whole number"),
        (lambda rows: rows.assign(rank="first"), "unreadable rank"),
        (lambda rows: rows.assign(user_id=rows["user_id"][1:]), "missing user"),
        (lambda rows: rows.assign(model=np.resize(["a", "b"], len(rows))), "a file for each model"),
        (
            lambda rows: rows.drop(columns="position"),
            "no column for position. Its columns are [^.]*. It must be a table",
        ),
    ],
)
def test_a_file_that_would_be_misread_is_refused(targets, scored, change, complaint):
    with pytest.raises(MobilityError, match=complaint):
        scored(change(targets.assign(rank=1)))


def test_the_command_has_a_row_per_file(phones, targets, tmp_path):
    targets.assign(rank=1).to_parquet(tmp_path / "all.parquet")
    pd.concat([targets[2:], targets[:1].assign(position=1)]).assign(rank=1).to_csv(tmp_path / "most.csv")
    command = ["evaluate", phones.config.file, str(tmp_path / "all.parquet"), str(tmp_path / "most.csv"), "seed=1"]
    found = json.loads(CliRunner().invoke(commands, [*command, "--json"]).stdout)
    assert {name: row["missing"] for name, row in found["models"].items()} == {"all.parquet": 0, "most.csv": 2}
    assert "in most.csv, 1 are not for a validation or test target" in CliRunner().invoke(commands, command).stdout


def test_a_task_without_the_protocol_says_so(taxis, tmp_path):
    for call in (lambda: taxis.evaluate("theirs.csv"), lambda: taxis.export("samples", tmp_path / "samples.csv")):
        with pytest.raises(MobilityError, match="destination task has no protocol"):
            call()
