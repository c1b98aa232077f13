"""The plainest recurrent baseline: places alone, through one tanh layer."""

from torch import Tensor, nn

from ..settings import RnnSettings
from ..windows import Batch, WindowForecaster
from .layers import Dropout, by_length, embedding, last_step


class RnnNet(nn.Module):
    def __init__(self, places: int, settings: RnnSettings) -> None:
        super().__init__()
        self.place = embedding(places, settings.width)
        self.rnn = nn.RNN(settings.width, settings.width, batch_first=True)
        self.dropout = Dropout(settings.dropout)
        self.out = nn.Linear(settings.width, places)

    def encode(self, batch: Batch) -> Tensor:  # [batch, width]
        return last_step(self.rnn(self.dropout(self.place(batch["place"])))[0], batch["length"])

    def forward(self, batch: Batch) -> Tensor:
        return self.out(self.dropout(by_length(self.encode, batch)))


class Rnn(WindowForecaster):
    settings: RnnSettings

    def build(self) -> nn.Module:
        return RnnNet(len(self.places), self.settings)
