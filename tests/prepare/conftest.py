"""A folder that files arrive in, and synthetic rows to fill them."""

import shutil
from itertools import count

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import mobility
from mobility.prepare.runner import StageRunner
from mobility.sources.synthetic.city import TIMEZONE, City
from mobility.sources.synthetic.people import simulate_people
from mobility.sources.synthetic.trips import simulate_trips


class Feed:
    def __init__(self, folder, kind, **settings):
        self.folder, self.kind, self.settings, self.numbers = folder, kind, settings, count()
        self.inbox, self.all_sent = folder / "inbox", folder / "all"
        for path in (self.inbox, self.all_sent):
            path.mkdir(parents=True)

    def send(self, name, rows):
        for folder in (self.inbox, self.all_sent):
            rows.to_parquet(folder / name, index=False)

    def withdraw(self, name):
        self.purge(name)
        (self.all_sent / name).unlink()

    def purge(self, name):
        (self.inbox / name).unlink()

    def project(self, *overrides, workspace="daily", files=None):
        inputs = {self.kind: str(files or self.inbox), **self.settings.get("input", {})}
        config = {"timezone": TIMEZONE, **self.settings, "input": inputs, "workspace": str(self.folder / workspace)}
        return mobility.open(config, *overrides)

    def update(self, *overrides, allow_removal=False, **where):
        """Runs the stage of facts alone."""
        project = self.project(*overrides, **where)
        with project.workspace.locked():
            self.last = StageRunner(
                project.task.stages(project.config)[:1], project.config, project.workspace, allow_removal
            )
            self.last.run()
        return project

    def check(self, *overrides):
        """The facts are those of a fresh run over all that was sent."""
        last, daily = self.last, self.project()
        shutil.rmtree(self.folder / "fresh", ignore_errors=True)
        fresh, self.last = self.update(*overrides, workspace="fresh", files=self.all_sent), last
        for name in set(fresh.tables.names()) - {"recent_fixes", "recent_pings"}:
            pd.testing.assert_frame_equal(in_order(daily, name), in_order(fresh, name), obj=name, check_exact=True)

    def data_files(self, table):
        return set(DeltaTable(self.project().tables.path(table)).file_uris())


def in_order(project, name):
    rows = project.table(name).drop(columns="split", errors="ignore")
    if name in ("fix_counts", "ping_counts"):  # whose rows are cut at resume points
        rows = rows.groupby([rows.columns[0], "day", "reason"], dropna=False, as_index=False)["rows"].sum()
    return rows.sort_values(list(rows), ignore_index=True)


@pytest.fixture
def feed(spark, tmp_path):
    return lambda kind, **settings: Feed(tmp_path / kind, kind, **settings)


@pytest.fixture(scope="session")
def some_trips():
    """Eight days."""
    return simulate_trips(8)[::20].sort_values("started_at", ignore_index=True)


@pytest.fixture(scope="session")
def some_fixes():
    """Twelve days of noisy phones, a device that never moves, and one that falls silent for a week."""
    fixes = simulate_people(City(), 8, 12).fixes
    day = (fixes["time"] - fixes["time"].min()).dt.days
    fixes = fixes[(fixes["user_id"] != "synthetic-001") | ~day.between(3, 9)]
    fixes.loc[fixes["user_id"] == "synthetic-002", ["lon", "lat"]] = fixes[["lon", "lat"]].iloc[0].to_numpy()
    fixes.loc[fixes.index[::500], "user_id"] = None
    return fixes.assign(network=np.arange(len(fixes)) % 7).sort_values("time", ignore_index=True)


@pytest.fixture(scope="session")
def some_pings(some_trips):
    """Cabs that share out the trips, with a ping every two minutes and a flag that sometimes flickers."""
    trips = some_trips.assign(**{end: pd.to_datetime(some_trips[end]) for end in ("started_at", "finished_at")})
    trips = trips[
        (trips["finished_at"] > trips["started_at"]) & (trips[["origin_lon", "destination_lon"]] < 0).all(axis=1)
    ]
    random, cabs = np.random.default_rng(0), []
    for cab in range(4):
        own = trips[cab::4]
        own = own[own["started_at"] > own["finished_at"].cummax().shift() + pd.Timedelta(minutes=10)]
        edges = own[["started_at", "finished_at"]].to_numpy("datetime64[s]").astype(int).ravel()
        seconds = np.arange(edges[0] - 600, edges[-1] + 600, 120)
        ends = {axis: own[[f"origin_{axis}", f"destination_{axis}"]].to_numpy().ravel() for axis in ("lon", "lat")}
        occupied = (np.searchsorted(edges, seconds) % 2 == 1) ^ (random.random(len(seconds)) < 0.02)
        columns = {axis: np.interp(seconds, edges, values) for axis, values in ends.items()}
        cabs.append(pd.DataFrame({"vehicle_id": f"cab-{cab}", "time": seconds, **columns, "occupied": occupied}))
    return pd.concat(cabs).sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture(scope="session")
def some_visits():
    stays = simulate_people(City(), 8, 12).true_stays.drop(columns="activity")
    return stays.sort_values("started_at", ignore_index=True)
