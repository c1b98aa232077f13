"""Files for other tools."""

from pathlib import Path

import pandas as pd

from .errors import MobilityError
from .workspace import replacing

_FORMULA = r"^(?![+-]?[\d.]+$)(?=[=+@\t\r-])"


def to_csv(rows: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return rows.replace(_FORMULA, "'", regex=True).to_csv(index=False)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise MobilityError(f"{path} must end in .csv or .parquet.")


def write_rows(rows: pd.DataFrame, path: Path) -> None:
    check_format(path)
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            draft.write_text(to_csv(rows), encoding="utf-8")
        else:
            rows.to_parquet(draft, index=False)
