"""Stages that no command runs alone. Each prints what it timed, as a name, a tab and seconds.

python benchmarks/parts.py stays | trips CONFIG [key=value ...]
python benchmarks/parts.py node2vec CONFIG EDGES_OUT
python benchmarks/parts.py serve CONFIG QUERIES_CSV
"""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat
from urllib.request import Request, urlopen

import psutil
from measure import end

import mobility


@contextmanager
def timed(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{name}\t{time.perf_counter() - started}", flush=True)


def stages(titles: list[str], config: str, *overrides: str) -> None:
    from mobility.prepare.runner import StageRunner

    project = mobility.open(config, *overrides)
    chosen = [stage for stage in project.task.stages(project.config) if stage.title in titles]
    with project.workspace.locked():
        StageRunner(chosen, project.config, project.workspace).run()


def node2vec(config: str, edges_out: str) -> None:
    import gensim  # noqa: F401  (imports are timed on neither side)
    import pandas as pd

    from mobility.project.training import job_of
    from mobility.tasks.next_location.graphs import place_graph
    from mobility.tasks.next_location.node2vec import node_vectors, random_walks
    from mobility.tasks.next_location.windows import training_places

    project = mobility.open(config, "model=remvl")
    places = training_places(job_of(project.config, project.workspace))["place_id"]
    graph, settings = place_graph(project.tables, places.to_numpy()), project.config.model
    edges = graph.tocoo()
    pd.DataFrame({"from": edges.row, "to": edges.col, "weight": edges.data}).to_parquet(edges_out)
    with timed("walks"):
        random_walks(graph, settings, 0)
    with TemporaryDirectory() as cache:
        for name in ("vectors", "vectors again"):
            with timed(name):
                node_vectors(graph, settings.width, settings, 0, Path(cache))


def serve(config: str, queries: str) -> None:
    """MLflow's own server, on loopback, asked in CSV."""
    import pandas as pd

    project, rows = mobility.open(config), pd.read_csv(queries, dtype=str)
    one = rows[rows["user_id"] == rows["user_id"][0]] if "user_id" in rows else rows[:1]
    one, everyone = (frame.to_csv(index=False).encode() for frame in (one, rows))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(body: bytes) -> None:
        urlopen(Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "text/csv"})).read()

    command = ["mlflow", "models", "serve", "-m", f"models:/{project.config.name}@champion", "--env-manager=local"]
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{project.workspace.root}/mlflow.db"}
    server = psutil.Popen([*command, "-p", str(port)], env=os.environ | store, stdout=sys.stderr)
    try:
        with timed("start"):
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
        with timed("first request"):
            ask(one)
        print(f"one question\t{median(repeat(lambda: ask(one), number=1, repeat=30))}")
        with timed("all in one request"):
            ask(everyone)
    finally:
        end(server)


if __name__ == "__main__":
    prepared = {"stays": partial(stages, ["Stays"]), "trips": partial(stages, ["Stays", "Trips"])}
    {**prepared, "node2vec": node2vec, "serve": serve}[sys.argv[1]](*sys.argv[2:])
