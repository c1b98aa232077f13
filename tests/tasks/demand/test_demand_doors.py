"""The demand task as users run it: `init`, two Ray workers, a study, REST without torch, and the report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mobility
from mobility.cli.init import write_config

SERVE_WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in {"mobility", "torch", "deltalake", "pyspark", "sklearn", "numba", "holidays"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import mlflow
from mlflow.pyfunc import scoring_server

mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/trained@champion")
print(scoring_server.invocations(sys.stdin.read(), "application/json", model, None).response)
"""


def test_init_knows_counts_and_what_is_known_ahead_and_fills_in_the_country(trained, bikes, tmp_path):
    files = [str(bikes.folder / name) for name in ("trained.parquet", "weather.csv")]
    config = mobility.open(write_config(files, tmp_path / "bikes.yaml", "Europe/Oslo")).config
    assert (config.task, config.model.name, config.demand.holidays) == ("demand", "pulse", "NO")
    assert [config.input.counts, config.input.known_ahead] == files


def test_a_rolling_split_refits_and_the_champion_is_scored_on_later_days(spark, bikes):
    settings = "split={train_days: 14, validation_days: 3}", "model.examples=5000", "demand.horizon=2"
    project = bikes.project("rolling", bikes.counts[bikes.counts["time"] < "2024-06-02 00:00-04:00"], *settings)
    project.run()
    assert project.model().get_raw_model().card.trained_until == pd.Timestamp("2024-06-01 23:00-04:00").timestamp()
    project = bikes.project("rolling", bikes.counts[bikes.counts["time"] < "2024-06-03 00:00-04:00"], *settings)
    project.prepare()
    assert project.status()["champion_score"]["targets"] == (24 + 23) * 11 * 2
    (bikes.folder / "constant.csv").write_text("time,open\n" + "".join(f"{time},1\n" for time in bikes.weather["time"]))
    project = bikes.project(
        "rolling",
        pd.read_parquet(project.config.input.counts),
        *settings,
        f"input.known_ahead={bikes.folder}/constant.csv",
    )
    project.prepare()
    project.train()
    assert (
        len(project.predict(project.config.input.counts, model="latest")) == 2 * 11 * 2
    )  # it has no use for that column
    assert project.outcome()["promotion"] in ("promoted", "lost")


@pytest.mark.slow
def test_the_server_answers_without_torch(trained, bikes, user_environment):
    rows = pd.concat([bikes.counts[-1000:], bikes.weather[-200:]])
    body = json.dumps({"dataframe_split": json.loads(rows.to_json(orient="split", date_format="iso", index=False))})
    command = [sys.executable, "-c", SERVE_WITHOUT_TORCH, f"sqlite:///{trained.workspace.root}/mlflow.db"]
    environment = {**user_environment, "MLFLOW_DISABLE_TELEMETRY": "true"}
    answer = subprocess.check_output(command, input=body, text=True, env=environment, cwd=bikes.folder)
    answer = pd.DataFrame(json.loads(answer)["predictions"]).astype({"time": "datetime64[us, UTC]"})
    pd.testing.assert_frame_equal(answer, trained.model().predict(rows), check_dtype=False)


@pytest.mark.slow
def test_two_workers_score_the_same_forecasts_and_a_study_finds_what_matters(trained, watch, tmp_path):
    shutil.copytree(trained.workspace.tables, tmp_path / "tables")
    config = trained.config.model_dump(mode="json", by_alias=True) | {"workspace": str(tmp_path)}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    done = watch("mobility", "train", tmp_path / "config.yaml", "ray.workers=2")
    assert done.code == 0, done.output
    two, one = (json.loads(Path(root, "metrics.json").read_text()) for root in (tmp_path, trained.workspace.root))
    assert two["test_samples"] == one["test_samples"]
    assert two["models"]["usual"]["rmse"] == pytest.approx(one["models"]["usual"]["rmse"])
    assert two["models"]["pulse"]["rmse"] == pytest.approx(one["models"]["pulse"]["rmse"], rel=0.1)

    study = "study={name: weather, seeds: 1, variants: {dry: {without: [known-ahead]}}}"
    results = mobility.open(config, "ray.workers=0", study).study().set_index("variant")
    assert results.loc["dry", "lead_low"] > 0


@pytest.mark.slow
def test_the_report_draws_any_regions_forecasts(trained, loopback_only):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    reader = [Path(__file__).parents[2] / "report/browse.py", chromium, trained.workspace.report, "a_forecast"]
    seen = json.loads(subprocess.check_output([*loopback_only, sys.executable, *reader, "005: arrivals"]))
    rows = trained.table("predictions").query("model == 'pulse' and steps_ahead == 1 and measure == 'arrivals'")
    first = rows[rows["region_id"] == "005"].iloc[0]
    assert (seen["errors"], seen["requests"]) == ([], [])
    assert f"actual: {first['actual']}\n" in seen["tooltip"]
    assert f"80% interval: {first['q10']} to {first['q90']}" in seen["tooltip"]
