"""Which Ray to use."""

from datetime import timedelta

from pydantic import NonNegativeInt, PositiveInt

from ...core.settings import Duration, Settings


class RaySettings(Settings):
    address: str | None = None  # None: RAY_ADDRESS as a job sees it, or a private local cluster
    workers: NonNegativeInt = 1  # 1 uses Ray only for studies or a given cluster; 0 never does
    cpus_per_worker: PositiveInt | None = None  # None: a node's cores, shared among the workers
    use_gpu: bool | None = None  # None: if there is one for each worker, and torch can use it
    wait_for_nodes: Duration = timedelta(minutes=10)  # while a cluster is too small for the workers
    max_failures: NonNegativeInt = 2
    checkpoint_every: Duration = timedelta(minutes=1)

    def threads(self, cpus: int) -> int:
        """Steps are small, so threads on every core gain little, and stall whenever another process wants one."""
        return self.cpus_per_worker or max(1, min(cpus // 2, 8))
