"""Kept per-target results, on a few people whose visits have an extra column."""

import json

import pytest
from typer.testing import CliRunner

from mobility import MobilityError
from mobility.cli import commands


def test_an_earlier_models_results_outlast_the_next_training(phones):
    assert set(phones.table("predictions")["model"]) == {"serm", "markov", "recent-markov"}
    table = phones.compare("rnn", "markov").set_index("metric")
    for key, row in table.iterrows():
        assert (row["first"], row["second"]) == pytest.approx(
            [phones.metrics["models"][m][key] for m in ("rnn", "markov")]
        )
    assert table.loc["acc@1", ["lead", "low", "high"]].tolist() == pytest.approx(
        [*phones.metrics["leads"]["markov"].values()]
    )
    assert phones.compare("champion", "latest").equals(phones.compare("1", "serm@0"))


def test_latest_is_the_model_just_trained_though_another_is_champion(phones):
    assert [phones.model(uri).get_raw_model().card.model["name"] for uri in (None, "latest")] == ["rnn", "serm"]


def test_scores_by_an_extra_column_are_those_of_its_rows(phones):
    rows = phones.results("rnn")
    by_hand = (rows["rank"] == 1).groupby(rows["extra_model"]).mean()
    table = phones.compare("rnn", "serm", by="model").query("metric == 'acc@1'").dropna(subset="value")
    assert table.set_index("value")["first"].to_dict() == pytest.approx(by_hand.to_dict())
    assert table["groups"].tolist() == [4, 4]


def test_the_score_on_moves_leaves_out_targets_in_the_same_place(phones):
    rows = phones.results("rnn")
    assert rows["same_place"].any()
    assert phones.metrics["models"]["rnn"]["moves_acc@1"] == pytest.approx(
        (rows["rank"] == 1)[~rows["same_place"]].mean()
    )


@pytest.mark.parametrize(
    ("names", "by", "complaint"),
    [
        (("rnn", "habit"), None, "There are .*recent-markov, rnn, serm, .*v1, v2"),
        (("rnn", "serm@1"), None, "No test results of 'serm@1'"),
        (("rnn", "serm"), "age", "input.extra_columns"),
        (("rnn", "serm"), "rank", "about a model's answer"),
    ],
)
def test_what_cannot_be_compared_is_said(phones, names, by, complaint):
    with pytest.raises(MobilityError, match=complaint):
        phones.compare(*names, by=by)


def test_the_command_prints_a_table_or_json(phones):
    command = ["compare", phones.config.file, "rnn", "markov", "--by", "same_place"]
    assert "acc@1 by same_place" in CliRunner().invoke(commands, command).stdout
    found = json.loads(CliRunner().invoke(commands, [*command, "--json"]).stdout)
    assert {row["value"] for row in found["rows"]} == {None, "true", "false"}
