"""Which MLflow to use."""

from ...core.settings import Settings


class MlflowSettings(Settings):
    uri: str | None = None  # None: mlflow.db in the workspace
    registry_uri: str | None = None  # None: the same as `uri`
    experiment: str | None = None  # None: the project's name, as for `model`
    model: str | None = None
