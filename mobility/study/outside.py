"""Scores files of predictions that were made elsewhere, and keeps their per-target results."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..core import storage
from ..core.splits import TEST, VALIDATION
from ..core.task import Task
from ..core.telemetry import without_credentials
from ..core.workspace import fingerprint
from ..errors import MobilityError
from ..report.summary import show_metrics
from ..sources.files import list_source
from ..sources.layouts import Layout
from ..sources.rows import EMPTY_ROW, REASON
from ..sources.settings import InputSettings
from ..sources.source import Source, open_source
from .kept import Kept, KeptResults
from .totals import added_up, intervals, totals_of


def evaluate(
    task: Task, results: KeptResults, files: Sequence[str], inputs: InputSettings, scratch: Path
) -> dict[str, Any]:
    """The metrics as in metrics.json, with a model per file. A period for which a file has no guess is not scored."""
    outside, timezone = task.outside("evaluate"), results.tables.manifest.settings.get("timezone", "UTC")
    if not files:
        raise MobilityError("Name at least one file of predictions.")
    names = [Path(file).name for file in files]
    names = names if len(set(names)) == len(names) else list(map(without_credentials, files))
    metrics: dict[str, Any] = {"test_samples": 0, "models": {}, "validation": {}, "intervals": {}, "files": {}}
    results.drop_those_of_other_tables()
    for file, name in zip(files, names, strict=True):
        source, counts = _opened(file, outside.GUESSES, inputs, timezone), Counter[str]()
        with TemporaryDirectory(dir=scratch) as folder:
            scored = outside.score_guesses(results.tables, timezone, partial(_rows, source, name), name, counts)
            for part, (period, rows) in enumerate(scored):
                Path(folder, period).mkdir(exist_ok=True)
                pq.write_table(rows, Path(folder, period, f"{part}.parquet"))
                counts[f"{period}_targets"] += len(rows)
            _check_fit(name, counts)
            for period, section in ((TEST, "models"), (VALIDATION, "validation")):
                if (missing := counts[f"{period}_missing"]) < counts[f"{period}_targets"]:
                    totals = totals_of({0: added_up(task, f"{folder}/{period}", name)})
                    metrics[section][name] = {key: float(one.by_seed[0]) for key, one in totals.items()}
                    metrics[section][name]["missing"] = missing
                    if period == TEST:
                        metrics["intervals"][name] = intervals(totals)
                        _keep(results, name, Path(folder, period))
        metrics["test_samples"] = counts[f"{TEST}_targets"]
        not_held_out = counts["guesses"] - counts["guesses_for_targets"]
        metrics["files"][name] = {
            "guesses": counts["guesses"],
            "not_for_a_target": not_held_out,
            "unknown_places": counts["unknown_places"],
        }
    return metrics | {"synthetic": inputs.synthetic}


def _opened(file: str, layout: Layout, inputs: InputSettings, timezone: str) -> Source:
    """The settings of `input` describe other files, so a reader's advice to change them does not hold."""
    plain = inputs.model_copy(update={"header": None, "columns": {}, "user_from": None, "encoding": "utf-8"})
    try:
        return open_source(list_source(file, layout), layout, plain, timezone)
    except MobilityError as error:
        cause = " ".join(
            takewhile(lambda sentence: " input." not in sentence, re.split(r"(?<=\.) (?=[A-Z])", str(error)))
        )
        columns = ", ".join(layout.unmet({}))
        raise MobilityError(
            f"{cause or error} It must be a table, in UTF-8 if text, with the columns {columns}."
        ) from None


def _rows(source: Source, name: str) -> Iterator[pa.Table]:
    """A row that cannot be read stops it, since leaving it out would lower the score unseen."""
    for rows in (rows for piece in source.pieces for rows in piece.read(source.layout)):
        rows = rows.filter(pc.not_equal(rows[REASON], EMPTY_ROW).fill_null(True))
        if len(bad := rows.filter(rows[REASON].is_valid())):
            values = {column: value for column, value in bad.slice(0, 1).to_pylist()[0].items() if value is not None}
            raise MobilityError(
                f"{name} has a row that cannot be used, {values.pop(REASON)}: {values}. Mend or drop it."
            )
        yield rows


def _check_fit(name: str, counts: Counter[str]) -> None:
    if not counts["guesses"]:
        raise MobilityError(f"No row of {name} has both a rank and a place, so it holds no guess.")
    if not counts["guesses_for_targets"]:
        raise MobilityError(
            f"None of the {counts['guesses']:,} guesses in {name} is for a validation or test target. Take user_id and "
            "position from `mobility export CONFIG samples`, on the tables as they are now."
        )
    if counts["unknown_places"] == counts["guesses_for_targets"]:
        raise MobilityError(
            f"No guess in {name} is a place of these tables. Spell place_id as the `places` table does."
        )


def _keep(results: KeptResults, name: str, folder: Path) -> None:
    key = fingerprint("file", name)
    for file in folder.iterdir():
        storage.copy(file, f"{results.folder(key)}/{file.name}")
    results.name([(name, Kept(name, "a file, as last evaluated", {0: key}))])


def show_evaluation(task: Task, metrics: dict[str, Any]) -> None:
    if metrics["validation"]:
        show_metrics({**metrics, "models": {}, "intervals": {}}, task.headline, stderr=False)
    if metrics["models"]:
        show_metrics(metrics, task.headline, stderr=False)
    if any(row["missing"] for section in ("models", "validation") for row in metrics[section].values()):
        print("A missing target is one with no guess, and counts as a miss.")
    for name, counts in metrics["files"].items():
        faults = {
            "not_for_a_target": "are not for a validation or test target",
            "unknown_places": "name no known place",
        }
        if found := [f"{counts[key]:,} {words}" for key, words in faults.items() if counts[key]]:
            print(f"Of the {counts['guesses']:,} guesses in {name}, {' and '.join(found)}.")
