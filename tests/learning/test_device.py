"""The choice of device, and every registered model on a device that is not the CPU."""

import shutil
import warnings
from functools import cache

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import mobility
from mobility import MobilityError
from mobility.learning import device
from mobility.learning.job import Job, Worker
from mobility.tasks import TASKS

META, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
CHEAP = {"epochs": 1, "epoch_examples": 64, "batch_size": 32, "precision": "fp32"}
SMALL = {"width": 16, "feed_forward": 16, "trees": 1, "functions": 3, "max_trips": 2000, "max_visits": 4}


class OnMeta(torch.Tensor):
    """A tensor on the meta device that keeps its values, so that a whole training can run and read its loss."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=META, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run_as_a_gpu_would(operation, args, dict(kwargs or {}))

    def tolist(self):
        return self.held.tolist()


def run_as_a_gpu_would(operation, args, kwargs):
    """The meta device alone lets many mixed operands pass, such as those of an embedding or a matrix product."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_meta, target = any(tensor.is_meta for tensor in tensors), kwargs.get("device")
    if not on_meta and target != META:
        return operation(*args, **kwargs)
    if on_meta and operation is not aten.copy_.default:
        # CUDA takes single numbers from the CPU, and indices into its own tensors.
        indexes = operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
        for tensor in tree_leaves((args[0], args[2:])) if indexes else tensors:
            if (
                isinstance(tensor, torch.Tensor)
                and tensor.is_cpu
                and (tensor.ndim or (operation._schema.is_mutable and tensor is args[0]))
            ):
                raise AssertionError(f"{operation} was given a stray CPU tensor of shape {list(tensor.shape)}")
    plain_args, plain_kwargs = tree_map_only(OnMeta, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*plain_args, **(plain_kwargs | {"device": CPU} if target else plain_kwargs))
    if target == CPU or (operation is aten.copy_.default and args[0].is_cpu):
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, OnMeta, result))


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += OnMeta in types
        return run_as_a_gpu_would(operation, args, dict(kwargs or {}))


class Constructors(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor) and (kwargs or {}).get("device") == META:
            return function(*args, **kwargs | {"device": None if torch.is_tensor(args[0]) else CPU}).to(META)
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def project_for(prepared, taxis, tmp_path_factory):
    @cache
    def open_prepared(name):
        for project in (prepared, taxis):
            if project.task.name == name:
                return project
        workspace = tmp_path_factory.mktemp(name)
        shutil.copytree(taxis.workspace.tables, workspace / "tables")
        project = mobility.open(taxis.config.file, f"task={name}", "model=null", f"workspace={workspace}")
        project.prepare()
        return project

    return open_prepared


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize(
    ("task", "name"), [(task.name, name) for task in TASKS.values() for name in task.module("settings").MODELS]
)
def test_a_model_trains_and_scores_with_no_stray_cpu_tensor(task, name, project_for, tmp_path):
    project, kind = project_for(task), TASKS[task].settings_class(name)
    settings = kind(name=name, **{key: value for key, value in (CHEAP | SMALL).items() if key in kind.model_fields})
    job, training = Job(project.tables, settings, project.config.timezone, 0, tmp_path), project.task.training
    plan = training.plan(job)
    with Constructors(), Operations() as operations:
        result = training.train(job, plan, Worker(device=META), tmp_path)
    assert operations.count or not result.curves  # a model without epochs need not use torch


@pytest.mark.parametrize(
    "stray",
    [
        lambda x: x + torch.ones(2),
        lambda x: x @ torch.ones(2, 2),
        lambda x: torch.nn.functional.embedding(torch.arange(2), x),
        lambda x: torch.ones(2)[x.long()],
    ],
)
def test_the_check_finds_a_stray_cpu_tensor(stray):
    with Constructors(), Operations(), pytest.raises(AssertionError, match="stray"):
        stray(torch.zeros(2, 2, device=META))


def too_old_a_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")


@needs_no_gpu
@pytest.mark.parametrize(
    ("pretended", "cause"),
    [
        ({"torch.cuda.is_available": lambda: True}, "("),  # listed, and then its first kernel fails
        ({"torch.cuda.is_available": too_old_a_driver}, "too old"),
        ({"sys.platform": "darwin", "torch.backends.mps.is_available": lambda: True}, "Apple"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gives_the_cpu_and_one_line(pretended, cause, monkeypatch, capsys):
    for name, value in pretended.items():
        monkeypatch.setattr(name, value)
    assert [device.usable_device(wanted) for wanted in (False, None, None)] == [CPU] * 3
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Training on the CPU") and cause in line
    with pytest.raises(MobilityError, match="use_gpu is true"):
        device.usable_device(True)


def test_a_gpu_takes_repeatable_kernels_only_while_it_trains():
    with device.repeatable(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
