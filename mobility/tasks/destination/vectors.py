"""One vector per region, for clustering regions or predicting things about them."""

import numpy as np
import pyarrow as pa

from .flows import Totals
from .forecaster import Forecaster
from .regions import principal_components
from .slots import by_slot

WIDTH = 32


def region_vectors(model: Forecaster, train: Totals) -> pa.Table:
    """The `region_vectors` table: the main components of the model's own vectors, its traffic and its POIs.

    A model of where trips go knows little of how many there are, so those two are added at half weight.
    """
    regions = model.regions
    traffic = np.hstack([by_slot(counts, "paper") for counts in (train.departures, train.arrivals)])
    blocks = [(vectors, 1.0) for vectors in model.vectors()]
    blocks += [(np.sqrt(traffic), 0.5), (np.sqrt(regions.destination_pois), 0.5)]
    centred = [(block - block.mean(axis=0), weight) for block, weight in blocks]
    joined = np.hstack([weight * block / max(np.linalg.norm(block), 1e-9) for block, weight in centred])
    vectors = principal_components(joined, WIDTH)
    vectors = (vectors / np.sqrt(vectors.shape[1])).astype(np.float32)
    return pa.table(
        {
            "model": pa.repeat(model.settings.name, len(regions)),
            "region_id": pa.array(regions.ids, pa.string()),
            "vector": pa.array(list(vectors), pa.list_(pa.float32())),
        }
    )
