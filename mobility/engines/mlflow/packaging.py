"""Wraps a trained model's folder as an MLflow model that needs neither a JVM nor this package."""

from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from ...core.task import Predictor
from .code import copy_package
from .served import PARAMS

_MLFLOW = ("mlflow-skinny", "alembic", "sqlalchemy")  # the last two find a model in a database's registry
_LIBRARIES = ("filelock", "h3", "numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "shapely")


def package_model(folder: Path, destination: Path, predictor: Predictor) -> None:
    # Inputs are not declared, since MLflow would enforce their types and refuse timestamps and integer ids.
    signature = ModelSignature(
        outputs=Schema([ColSpec(kind, name) for name, kind in predictor.OUTPUT.items()]),
        params=ParamSchema([ParamSpec("top", "long", PARAMS["top"]), ParamSpec("as_of", "string", PARAMS["as_of"])]),
    )
    needed = sorted({*_MLFLOW, *_LIBRARIES, *predictor.libraries})
    with TemporaryDirectory() as scratch:
        code = copy_package(Path(scratch))
        mlflow.pyfunc.save_model(
            destination,
            loader_module=f"{code.name}.engines.mlflow.served",
            data_path=folder,
            code_paths=[str(code)],
            mlflow_model=Model(signature=signature),
            input_example=predictor.example(),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
        )
