import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import mobility
from mobility import MobilityError
from mobility.config import model_settings
from mobility.study import runner
from mobility.study.results import latex, markdown
from mobility.study.settings import StudySettings
from mobility.study.variants import StudyDesign
from mobility.tasks import TASKS

SMALL = ["model=remvl", "model.width=16", "model.feed_forward=16", "study.max_epochs=2", "study.seeds=2"]
OWN = [
    "study.name=mine",
    "study.variants={'no user': {without_inputs: [user]}, same: {}}",
    "study.models=[rnn]",
]


def design(task, model, tables=None, **study):
    build = partial(model_settings, TASKS[task], where="test")
    return StudyDesign(StudySettings(**study), TASKS[task], build({"name": model}), build, tables).variants()


def test_ablate_has_the_papers_fourteen_each_a_different_model():
    variants = design("next-location", "remvl", name="ablate")
    assert len({variant.model.model_dump_json() for variant in variants}) == len(variants) == 1 + 14


@pytest.mark.parametrize(("task", "model"), [("next-location", "habit"), ("destination", "flow")])
def test_our_models_ablate_their_groups_of_evidence(task, model):
    full, *others = design(task, model, name="ablate")
    assert full.model.without == ()
    assert len({variant.model.without for variant in others}) == len(others) > 4


def test_compare_puts_the_configs_model_first_and_caps_everyones_epochs():
    variants = design("next-location", "habit", max_epochs=2)
    assert [variant.label for variant in variants] == [
        "habit",
        "remvl",
        "rnn",
        "serm",
        "mssrm",
        "mupt",
        "mhsa",
        "getnext",
    ]
    assert {variant.model.epochs for variant in variants} == {2}


def test_sweep_covers_the_papers_axes_and_takes_the_users_values():
    variants = design("next-location", "remvl", name="sweep", sweep={"width": [8, 16]})
    assert {variant.axis for variant in variants} == {None, "window", "heads", "layers", "width", "p", "q"}
    assert [variant.model.width for variant in variants if variant.axis == "width"] == [8, 16]
    assert [variant.model.window.days for variant in variants if variant.axis == "window"] == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
    ]


def test_robustness_varies_the_training_share_and_then_the_width(taxis):
    variants = design("destination", "tprm", name="robustness")
    expected = [(share, 10) for share in range(50, 91, 10)] + [(60, width) for width in range(10, 51, 10)]
    assert [(variant.model.max_trips, variant.model.width) for variant in variants] == expected
    with pytest.raises(MobilityError, match=r"split\.validation"):
        design("destination", "tprm", taxis.tables, name="robustness")


def test_a_misspelt_study_or_variant_is_refused():
    with pytest.raises(MobilityError, match="nothing to compare"):
        design("next-location", "remvl", name="ablation")
    with pytest.raises(MobilityError, match="did you mean width"):
        design("next-location", "remvl", variants={"x": {"widht": 8}})


def test_labels_stay_text_in_markdown_and_latex():
    lines = [["variant", "p"], ["a|b_c 50% \\x", "1 ± 2"]]
    assert r"| a\|b\_c 50% \\x | 1 ± 2 |" in markdown(lines)
    assert r"a|b\_c 50\% \textbackslash{}x & 1 $\pm$ 2 \\" in latex(lines)


def test_an_interrupted_study_runs_only_what_is_missing_and_never_promotes(copy_of_prepared, monkeypatch):
    project, ran, run_trial = copy_of_prepared(*SMALL, *OWN), [], runner.run_trial

    def counted(task, job, *rest):
        ran.append(job.digest())
        if len(ran) == 3:
            raise KeyboardInterrupt
        return run_trial(task, job, *rest)

    monkeypatch.setattr(runner, "run_trial", counted)
    with pytest.raises(KeyboardInterrupt):
        project.study()
    table = project.study().set_index("variant")
    # Three different models by two seeds, and the one that was cut short again.
    assert (len(ran), len(set(ran))) == (7, 6)
    assert table.index.tolist() == ["remvl", "rnn", "no user", "same"]
    assert table.loc["same", ["lead", "lead_low", "lead_high"]].tolist() == [0, 0, 0]
    assert table["lead"].tolist() == pytest.approx((table["acc@1"] - table["acc@1"]["remvl"]).tolist())
    assert len(list(project.workspace.cache.glob("graph-*.npy"))) == 3 * 2  # communities and two vectors, by seed

    client = MlflowClient(*[f"sqlite:///{project.workspace.root}/mlflow.db"] * 2)
    runs = client.search_runs([client.get_experiment_by_name(project.config.name).experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    assert (parent.info.status, len(runs), client.search_registered_models()) == ("FINISHED", 7, [])
    scores = [run.data.metrics["test.rnn.mrr"] for run in runs if run.data.tags.get("variant") == "rnn"]
    saved = pd.read_csv(project.workspace.studies / "mine" / "results.csv", index_col="variant")
    assert saved.loc["rnn", ["mrr", "mrr_sd"]].tolist() == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert "Study: mine" in project.report().read_text()


@pytest.mark.parametrize(("name", "baselines"), [("compare", ["markov", "recent-markov"]), ("mine", ["markov"])])
def test_a_listed_baseline_gets_its_row_without_a_trial(copy_of_prepared, name, baselines):
    project = copy_of_prepared("model=rnn", f"study={{name: {name}, models: [markov], seeds: 1, max_epochs: 1}}")
    table = project.study().set_index("variant")
    assert table.index.tolist() == ["rnn", *baselines]
    assert table.loc["markov", "lead"] == pytest.approx(table.loc["markov", "acc@1"] - table.loc["rnn", "acc@1"])


def test_a_variant_with_other_places_has_its_own_tables_and_is_not_paired(copy_of_prepared):
    variants = "{cells: {places: {method: h3}}, narrow: {places.method: h3, width: 8}}"
    project = copy_of_prepared("model=rnn", f"study={{name: mine, seeds: 1, max_epochs: 1, variants: {variants}}}")
    before, table = project.tables.digest(), project.study().set_index("variant")
    assert project.tables.digest() == before
    assert table["lead"].isna().tolist() == [False, True, True]
    assert project.results("cells")["place_id"].str.startswith("h3:").all()
    assert not project.results("rnn")["place_id"].str.startswith("h3:").all()
    lead = project.compare("mine/cells", "narrow")["lead"][0]
    assert lead == pytest.approx(table.loc["cells", "acc@1"] - table.loc["narrow", "acc@1"])
    with pytest.raises(MobilityError, match="different targets"):
        project.compare("rnn", "cells")
    assert "other targets" in (project.workspace.studies / "mine" / "results.md").read_text()


def test_a_misspelt_setting_of_the_tables_is_refused_before_anything_is_prepared(city, tmp_path):
    project = mobility.open(city, f"workspace={tmp_path}", "study={name: sweep, sweep: {stays.radius: [100]}}")
    with pytest.raises(MobilityError, match="did you mean radius_m"):
        project.study(prepare=True)
    assert not project.tables.names()


@pytest.mark.slow
def test_trials_on_ray_score_as_a_plain_run_does(copy_of_prepared, city, watch):
    project = copy_of_prepared("model=rnn", "model.epochs=2")
    settings = [f"workspace={project.workspace.root}", "model=rnn", "study.max_epochs=2", "study.seeds=1"]
    done = watch("mobility", "study", city, *settings, "study.models=[serm]")
    assert (done.code, done.calls) == (0, ""), done.output
    rows = json.loads((project.workspace.studies / "compare" / "study.json").read_text())["rows"]
    assert [row["variant"] for row in rows] == ["rnn", "serm", "markov", "recent-markov"]
    assert rows[0]["mrr"] == pytest.approx(project.train()["models"]["rnn"]["mrr"], abs=0.005)
