"""Wraps a trained model's folder as an MLflow model that needs neither a JVM nor this package."""

from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.models.utils import _save_example
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from ...core.task import Predictor
from .code import copy_package
from .served import DEFAULT_TOP

SERVING_LIBRARIES = (
    "deltalake",
    "filelock",
    "h3",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "shapely",
    "torch",
)


def package_model(folder: Path, destination: Path, predictor: Predictor) -> None:
    example = predictor.example()
    answer = predictor.predict(example)
    types = {"i": "long", "f": "double", "b": "boolean"}
    signature = ModelSignature(
        Schema([ColSpec(kind, name, required=name == "started_at") for name, kind in predictor.INPUT.items()]),
        Schema([ColSpec(types.get(answer[name].dtype.kind, "string"), name) for name in answer]),
        ParamSchema([ParamSpec("top", "long", DEFAULT_TOP)]),
    )
    # The types keep ids such as 007 whole in a CSV request, but MLflow would also enforce them, and refuse
    # real timestamps and integer ids. This flag leaves the checking to the model.
    signature._is_signature_from_type_hint = True
    model = Model(signature=signature)
    with TemporaryDirectory() as scratch:
        code = copy_package(Path(scratch))
        mlflow.pyfunc.save_model(
            destination,
            loader_module=f"{code.name}.engines.mlflow.served",
            data_path=folder,
            code_paths=[str(code)],
            mlflow_model=model,
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in SERVING_LIBRARIES],
        )
    _save_example(model, example, str(destination))
    model.save(destination / "MLmodel")
