"""The model as MLflow loads it. This module runs from the copy of the package inside the artifact."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from .code import package_to_run

PARAMS = {"top": 5, "as_of": ""}


class _WithNulls(pd.DataFrame):
    """MLflow's server answers with `to_dict`, and would write a missing number as NaN, which is not JSON."""

    def to_dict(self, *args: Any, **kwargs: Any) -> Any:
        return pd.DataFrame(self).astype(object).where(self.notna(), None).to_dict(*args, **kwargs)


class ServedModel:
    def __init__(self, folder: Path) -> None:
        package = package_to_run()
        self.predictor = import_module(".tasks", package).load_predictor(folder)
        self._own_error = import_module(package).MobilityError

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        frame, asked = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows), {**PARAMS, **(params or {})}
        try:
            answer = self.predictor.predict(frame, asked["top"], asked["as_of"] or None)
        except self._own_error as error:
            raise self._for_the_caller(str(error)) from None
        return _WithNulls(answer) if answer.isna().any(axis=None) else answer

    def get_raw_model(self) -> Any:
        return self.predictor

    def _for_the_caller(self, message: str) -> Exception:
        """Of the class of the caller's own package, and of MLflow's, which its server sends without a traceback."""
        ours = getattr(sys.modules.get("mobility"), "MobilityError", self._own_error)
        if mlflow := sys.modules.get("mlflow"):
            return type(ours.__name__, (ours, mlflow.MlflowException), {}).invalid_parameter_value(message)  # type: ignore[attr-defined]
        return ours(message)


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow's loader modules must have a function of this name."""
    return ServedModel(Path(path))
