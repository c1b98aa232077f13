"""The commands as users run them: fresh processes, real engines and MLflow."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mobility

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SMALL = ["model.epochs=4"]


@pytest.fixture(scope="module")
def whole_run(watch, city, tmp_path_factory):
    """From the city's fixes in reverse order, under another hash seed, to a champion."""
    folder = tmp_path_factory.mktemp("whole")
    pd.read_parquet(city.parent / "data/synthetic_fixes.parquet")[::-1].to_parquet(folder / "reversed.parquet")
    settings = [f"workspace={folder}", f"input.fixes={folder / 'reversed.parquet'}", *SMALL]
    done = watch("mobility", "run", city, *settings, PYTHONHASHSEED="123")
    assert done.code == 0, done.output
    done.project, done.settings = mobility.open(city, *settings), settings
    return done


def assert_private(done):
    assert done.calls == ""
    assert [(name, address) for name, address in done.listening if not address.is_loopback] == []
    assert done.left == []


def test_a_run_calls_no_one_starts_neither_java_nor_ray_and_leaves_nothing_running(whole_run):
    assert_private(whole_run)
    assert not {"java", "raylet"} & {name for name, _ in whole_run.listening}


def test_the_whole_demo_runs_from_an_installed_wheel_and_is_as_private(watch, installed):
    done = watch("python", "-c", "import mobility.cli as cli; print(cli.__file__); cli.app()", "demo", site=installed)
    assert done.code == 0, done.output
    assert f"{installed}/mobility/cli/__init__.py" in done.output
    assert_private(done)
    assert done.output.count("Version 1 is the champion") == 3
    for task, model, baseline, metric in (("people", "habit", "markov", "mrr"), ("trips", "flow", "counts", "pre@50")):
        scores = json.loads((done.folder / "mobility-demo" / task / "metrics.json").read_text())["models"]
        assert scores[model][metric] > scores[baseline][metric]
        assert "<style>" in (done.folder / "mobility-demo" / task / "report.html").read_text()
    scores = json.loads((done.folder / "mobility-demo/demand/metrics.json").read_text())["models"]
    assert min(scores, key=lambda model: scores[model]["rmse"]) == "pulse"


def test_a_run_shows_its_steps_and_results_without_the_engines_chatter(whole_run):
    for expected in (
        "fixes: ",
        "epoch 4",
        "recent-markov",
        "off the time of leaving",
        "synthetic data",
        "load_model('models:/synthetic-people@champion')",
    ):
        assert expected in whole_run.output
    assert "WARN" not in whole_run.output


def test_a_seed_repeats_in_another_process_with_the_input_reversed(whole_run, copy_of_prepared):
    here = copy_of_prepared(*SMALL)
    assert here.train()["models"] == json.loads(whole_run.project.workspace.metrics.read_text())["models"]
    ours, theirs = (project.model().get_raw_model().model.knowledge for project in (here, whole_run.project))
    np.testing.assert_equal(ours, theirs)


def test_a_second_run_skips_everything(whole_run, watch, city):
    done = watch("mobility", "run", city, *whole_run.settings)
    assert (done.code, done.output.count("done in"), done.listening) == (0, 0, set())


LOAD_WITHOUT_THE_PACKAGE = """
import json, sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in {"mobility", "pyspark", "py4j", "sedona", "ray", "infomap", "gensim", "pyogrio", "pyproj", "typer"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import mlflow, pandas

mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/synthetic-people@champion")
model.predict(pandas.read_parquet(sys.argv[2])).to_parquet(sys.argv[3])
"""


def test_the_champion_loads_with_no_jvm_and_without_this_package(whole_run, watch, tmp_path):
    project = whole_run.project
    visits = project.table("stays")
    visits.to_parquet(tmp_path / "in.parquet")
    store = f"sqlite:///{project.workspace.root}/mlflow.db"
    arguments = [LOAD_WITHOUT_THE_PACKAGE, store, tmp_path / "in.parquet", tmp_path / "out.parquet"]
    done = watch("python", "-c", *arguments, MLFLOW_DISABLE_TELEMETRY="true")
    assert done.code == 0, done.output
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), project.model().predict(visits))


def test_predict_takes_raw_fixes_and_answers_as_it_does_for_their_stays(whole_run, watch, city, tmp_path):
    project = whole_run.project
    done = watch(
        "mobility",
        "predict",
        city,
        project.config.input.fixes,
        *whole_run.settings,
        "--top",
        3,
        "--out",
        tmp_path / "out.csv",
    )
    assert (done.code, done.calls) == (0, ""), done.output
    project.table("stays").to_csv(tmp_path / "stays.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    written = written.assign(
        **{name: pd.to_datetime(written[name], utc=True) for name in written.filter(like="leaves_")}
    )
    pd.testing.assert_frame_equal(written, project.predict(tmp_path / "stays.csv", top=3), check_dtype=False)


def test_two_workers_score_every_target_as_one_does(whole_run, watch, copy_of_prepared, city):
    project = copy_of_prepared()
    done = watch(
        "python",
        ROOT / "ray_train/train.py",
        city,
        f"workspace={project.workspace.root}",
        *SMALL,
        "ray.workers=2",
    )
    assert done.code == 0, done.output
    assert_private(done)
    assert "raylet" in {name for name, _ in done.listening}
    two, one = (json.loads(each.workspace.metrics.read_text()) for each in (project, whole_run.project))
    assert two["test_samples"] == one["test_samples"] == len(project.table("predictions")) / 3
    assert two["models"]["recent-markov"] == pytest.approx(one["models"]["recent-markov"])
    assert two["models"]["habit"]["mrr"] == pytest.approx(one["models"]["habit"]["mrr"], abs=0.08)


def test_spark_submit_prepares_the_same_tables_with_no_further_options(prepared, watch, city, tmp_path):
    done = watch("spark-submit", "--master", "local[2]", ROOT / "jobs/prepare.py", city, f"workspace={tmp_path}")
    assert done.code == 0, done.output[-3000:]
    assert_private(done)
    assert "java" in {name for name, _ in done.listening}
    pd.testing.assert_frame_equal(
        mobility.open(city, f"workspace={tmp_path}").table("visits"), prepared.table("visits")
    )
