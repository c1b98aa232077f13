"""SERM (Yao et al., 2017): an LSTM over place, time slot and meaning, plus each user's own scores."""

import torch
from torch import Tensor, nn

from ..settings import SermSettings
from ..windows import Batch, WindowForecaster
from .layers import Dropout, by_length, embedding, last_step

# Beyond this many pairs of a user and a place, the users' score vectors are factorised.
_MOST_PAIRS = 1_000_000


class SermNet(nn.Module):
    def __init__(self, places: int, users: int, categories: int, settings: SermSettings) -> None:
        super().__init__()
        width = settings.width
        self.place = embedding(places, width)
        self.slot = nn.Embedding(48, width)
        self.category = embedding(categories, width)
        self.lstm = nn.LSTM(3 * width, width, batch_first=True)
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(width, places)
        factorised = users * places > _MOST_PAIRS
        self.user = embedding(users, width if factorised else places)
        self.user_scores = nn.Linear(width, places, bias=False) if factorised else nn.Identity()
        if not factorised:
            nn.init.zeros_(self.user.weight)

    def encode(self, batch: Batch) -> Tensor:  # [batch, width]
        slot = batch["hour"] + 24 * (batch["weekday"] >= 5)
        steps = torch.cat([self.place(batch["place"]), self.slot(slot), self.category(batch["category"])], -1)
        return last_step(self.lstm(self.dropout(steps))[0], batch["length"])

    def forward(self, batch: Batch) -> Tensor:
        return self.out(self.dropout(by_length(self.encode, batch))) + self.user_scores(self.user(batch["user"]))


class Serm(WindowForecaster):
    settings: SermSettings

    def build(self) -> nn.Module:
        return SermNet(len(self.places), len(self.users), self.category_count, self.settings)
