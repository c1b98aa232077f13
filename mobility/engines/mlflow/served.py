"""The model as MLflow loads it. This module runs from the copy of the package inside the artifact."""

import sys
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import MobilityError
from .code import package_to_run

DEFAULT_TOP = 5


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.predictor = import_module(".tasks", package_to_run()).load_predictor(folder)

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        try:
            return self.predictor.predict(frame, (params or {}).get("top", DEFAULT_TOP))
        except MobilityError as error:
            # A caller who has the package catches its class, not this copy's.
            raise getattr(sys.modules.get("mobility"), "MobilityError", MobilityError)(*error.args) from None

    def get_raw_model(self) -> Any:
        return self.predictor


def _take_tables_as_json(server: Any) -> None:
    """The flag that `packaging` sets would make MLflow's server refuse dataframe_records and dataframe_split."""
    parse = server._parse_json_data

    def parse_as_table(data: Any, metadata: Any, schema: Any) -> Any:
        if metadata.flavors["python_function"].get("loader_module") == __name__:
            metadata = deepcopy(metadata)
            metadata.signature._is_signature_from_type_hint = False
        return parse(data, metadata, schema)

    server._parse_json_data = parse_as_table


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))


if __package__ != "mobility.engines.mlflow" and (_server := sys.modules.get("mlflow.pyfunc.scoring_server")):
    _take_tables_as_json(_server)
