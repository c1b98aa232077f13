"""What each worker asks of a cluster, such that its nodes can give it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.progress import say
from ...errors import MobilityError
from ...learning.device import NO_GPU, fall_back, gpu_fault
from .settings import RaySettings

Resources = Mapping[str, float]


def room_for(nodes: Sequence[Resources], each: Resources) -> int:
    """How many workers fit. One cannot span two nodes."""
    return sum(int(min(node.get(name, 0) / amount for name, amount in each.items() if amount)) for node in nodes)


def cpus_each(nodes: Sequence[Resources], workers: int, use_gpu: bool) -> int:
    """The most that leaves room for all of them."""
    largest = int(max(node.get("CPU", 0) for node in nodes))
    fitting = (cpus for cpus in range(largest, 0, -1) if room_for(nodes, {"CPU": cpus, "GPU": use_gpu}) >= workers)
    return next(fitting, 1)


def node_resources() -> list[Resources]:
    return [node["Resources"] for node in _nodes()]


def _nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def takes_gpus(settings: RaySettings, workers: int, is_private: bool) -> bool:
    """Ray counts any maker's chip as a GPU, so torch is asked on each node that has one."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if settings.use_gpu is False:
        return False
    nodes = [node for node in _nodes() if room_for([node["Resources"]], {"CPU": 1, "GPU": 1})]
    ask = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(gpu_fault)
    answers = ray.get(
        [ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], True)).remote() for n in nodes]
    )
    fault, gpus = next(filter(None, answers), None), int(sum(node["Resources"]["GPU"] for node in nodes))
    if not fault and (gpus >= workers or (settings.use_gpu and not is_private)):  # a cluster may yet grow
        return True
    if gpus or settings.use_gpu:
        fall_back(fault or (f"there are {gpus} GPUs for {workers} workers" if gpus else NO_GPU), settings.use_gpu)
    return False


def wait_for_room(settings: RaySettings, workers: int, each: Resources) -> None:
    """Ray would wait for ever. A cluster that scales is given some time to, and a busy one as long as it takes."""
    from ray.util import placement_group, remove_placement_group

    if (room := room_for(node_resources(), each)) >= workers:
        return
    bundle = {name: float(amount) for name, amount in each.items() if amount}
    size = " and ".join(f"{amount:g} {name}" for name, amount in bundle.items())
    lack = f"The Ray cluster has room for {room} of {workers} workers with {size} each"
    seconds = settings.wait_for_nodes.total_seconds()
    say(f"{lack}. Waiting up to {seconds:g} s for more nodes.")
    request = placement_group([bundle] * workers)  # which is what an autoscaler goes by
    try:
        request.wait(seconds)
    finally:
        remove_placement_group(request)
    if room_for(node_resources(), each) < workers:
        raise MobilityError(f"{lack}. Lower ray.workers or ray.cpus_per_worker, or add nodes.")
