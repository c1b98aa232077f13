"""The model as MLflow loads it. This module runs from the copy of the package inside the artifact."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..tasks import load_predictor

DEFAULT_TOP = 5


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.predictor = load_predictor(folder)

    def predict(self, rows: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
        return self.predictor.predict(frame, (params or {}).get("top", DEFAULT_TOP))

    def get_raw_model(self) -> Any:
        return self.predictor


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
