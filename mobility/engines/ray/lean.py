"""Ray Train without the helper processes that we have no use for. This leans on its internals; tests pin them."""

from typing import Any

from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class _NoDatasets(WorkerGroupCallback):
    """Workers read their own rows from Delta."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class PrivateTrainer(DataParallelTrainer):
    """For a cluster that ends with the run, so needs no cleaner; that would wait 12 s for the absent dashboard."""

    def _create_default_callbacks(self) -> list[Any]:
        unused = DatasetsCallback, PlacementGroupCleanerCallback
        return [_NoDatasets(), *(one for one in super()._create_default_callbacks() if not isinstance(one, unused))]
