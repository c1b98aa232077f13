"""Adam and AdamW, by torch's own function. Its classes import its compiler, which costs as much as a small training."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from .settings import ModelSettings


class Adam:
    """A network may define `parameter_groups()` to give some weights their own `lr` or `weight_decay`."""

    def __init__(self, network: nn.Module, settings: ModelSettings) -> None:
        own = getattr(network, "parameter_groups", lambda: [{"params": network.parameters()}])()
        usual = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
        self._groups = [{**usual, **group, "params": list(group["params"])} for group in own]
        self._decoupled = settings.optimizer == "adamw"
        weights = [weight for group in self._groups for weight in group["params"]]
        self._state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device=weight.device))
            for weight in weights
        }

    def state(self) -> dict[str, Tensor]:
        """Each weight's two moments and its count of steps. These are not copies."""
        return {
            f"{index}.{name}": value
            for index, state in enumerate(self._state.values())
            for name, value in zip(("exp_avg", "exp_avg_sq", "step"), state, strict=True)
        }

    @torch.no_grad()
    def step(self, rate_factor: float = 1.0) -> None:
        """Follow the gradients, and clear them."""
        for group in self._groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                means, squares, steps = map(list, zip(*(self._state[weight] for weight in weights), strict=True))
                adam(
                    *(weights, [weight.grad for weight in weights], means, squares, [], steps),
                    lr=group["lr"] * rate_factor,
                    weight_decay=group["weight_decay"],
                    decoupled_weight_decay=self._decoupled,
                    beta1=0.9,
                    beta2=0.999,
                    eps=1e-8,
                    amsgrad=False,
                    maximize=False,
                    fused=True,
                )
            for weight in weights:
                weight.grad = None
