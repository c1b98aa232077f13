"""Which MLflow to use."""

import os
from pathlib import Path
from typing import Any

from pydantic import model_validator

from ...core.settings import Settings
from ...errors import MobilityError

UNITY_CATALOG = "databricks-uc"


class MlflowSettings(Settings):
    uri: str | None = None  # None: mlflow.db in the workspace
    registry_uri: str | None = None  # None: the same as `uri`, or on Databricks its Unity Catalog
    experiment: str | None = None  # None: the project's name, as for `model`
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_mlflows_variables(cls, values: Any) -> Any:
        """They fill in the keys that are left out, so `uri: null` still means the workspace's store."""
        if not isinstance(values, dict):
            return values
        values = {"uri": _variable("MLFLOW_TRACKING_URI"), **values}
        return {"registry_uri": _variable("MLFLOW_REGISTRY_URI") if values["uri"] else None, **values}


def _variable(name: str) -> str | None:
    """`mlflow.set_tracking_uri` sets one too, so loading a workspace's model would send others' runs to its store."""
    uri = os.environ.get(name, "")
    database = Path(uri.removeprefix("sqlite:///"))
    is_a_workspaces = database.name == "mlflow.db" and database.with_name("tables").is_dir()
    return uri if uri and not is_a_workspaces else None


def scheme_of(uri: str) -> str:
    return uri.partition(":")[0]


def registry_beside(uri: str) -> str:
    return uri.replace("databricks", UNITY_CATALOG, 1) if scheme_of(uri) == "databricks" else uri


def check_names(uri: str, experiment: str, registry_uri: str, model: str) -> None:
    """Refuse now what the service would refuse only once a model has been trained."""
    if scheme_of(registry_uri) in ("databricks", "uc"):
        raise MobilityError(
            f"The registry {scheme_of(registry_uri)!r} has no aliases, so it can hold no champion. "
            f"Set mlflow.registry_uri to {UNITY_CATALOG} or to an MLflow server."
        )
    faults = []
    if scheme_of(uri) == "databricks" and not experiment.startswith("/"):
        faults.append(f"Databricks keeps experiments in folders: set mlflow.experiment to /Users/YOU/{experiment}.")
    if scheme_of(registry_uri) == UNITY_CATALOG and (model.count(".") != 2 or " " in model):
        faults.append("Unity Catalog's names have three parts and no space: set mlflow.model to CATALOG.SCHEMA.NAME.")
    if faults:
        raise MobilityError(" ".join(faults))
