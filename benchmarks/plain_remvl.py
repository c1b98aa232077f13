"""ReMVL-Net's step as plain PyTorch would have it: padded batches, torch's own encoder, one view at a time."""

import torch
from torch import Tensor, nn

from mobility.tasks.next_location.models.layers import Dropout, last_step
from mobility.tasks.next_location.models.remvl import TIMES, RemvlNet
from mobility.tasks.next_location.windows import Batch


class PlainRemvlNet(RemvlNet):
    """The same weights under the same names, so that the two can be compared."""

    def state(self, batch: Batch) -> Tensor:
        temporal = self.times["day"](batch["hour"])
        for name in ("hour", "week", "duration"):
            temporal = self.fuse[name](temporal, self.times[name](batch[TIMES[name][0]]))
        temporal = self.fuse["activity"](temporal, self.activity(batch["activity"]))
        padding = torch.arange(temporal.shape[1], device=temporal.device) >= batch["length"][:, None]
        x = self.user(batch["user"])
        for view in (self.spatial_view(batch), temporal):
            view = view + self.position[: view.shape[1]]
            for layer in self.encoder.layers:
                view = layer(view, src_key_padding_mask=padding)
            x = x + last_step(view, batch["length"])
        return self.residual(x)


def plain_copy(network: RemvlNet, knowledge: dict) -> PlainRemvlNet:
    plain = PlainRemvlNet(knowledge, network.settings)
    plain.load_state_dict(network.state_dict())
    for module in list(plain.modules()):
        if isinstance(getattr(module, "dropout", None), Dropout):
            module.dropout = nn.Dropout(module.dropout.p)
    return plain
