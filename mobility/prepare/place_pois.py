"""The POI categories around each visited place, and the places that maps show, whoever visits them."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from ..core.geometry import PlaceScheme
from ..core.schemas import PLACE_POIS, PLACES, PUBLIC_PLACES, VISITS
from ..sources.pois import read_pois
from ..sources.values import to_numpy
from .areas import scheme_of
from .runner import Findings, StageRunner
from .spatial import nearby_pois


def build(run: StageRunner) -> Findings:
    scheme = scheme_of(run.tables, run.tables.facts(VISITS.name)["places"])
    if not run.files["pois"]:
        run.write(PLACE_POIS, PLACE_POIS.schema.empty_table())
        run.write(PUBLIC_PLACES, public_places(scheme, None))
        return Findings()
    pois, counts = read_pois(run.files["pois"], run.settings.input, run.settings.timezone)
    places = run.read(PLACES).withColumn("weight", F.lit(1.0))
    run.write(PLACE_POIS, nearby_pois(run.engine, places, pois, run.settings.pois.radius_m, "place_id", ["weight"]))
    run.write(PUBLIC_PLACES, public_places(scheme, pois))
    return Findings({"pois": counts})


def public_places(scheme: PlaceScheme, pois: pa.Table | None) -> pa.Table:
    """Every polygon, and every other place with a POI in it. Weights count as multiples of the mean POI's."""
    if scheme.method == "given":  # no position can be given one of the data's own ids
        return PUBLIC_PLACES.schema.empty_table()
    weights = pd.Series(0.0, np.asarray(scheme.areas["place_id"]) if scheme.areas else [])
    if pois:
        weight, inside = to_numpy(pois["weight"]), scheme.assign(to_numpy(pois["lon"]), to_numpy(pois["lat"]))
        weights = pd.concat([weights, pd.Series(weight / weight.mean(), inside)])
    weights = weights.groupby(level=0).sum()
    lon, lat = scheme.centres(ids := weights.index.to_numpy(object))
    return pa.table([ids, lon, lat, weights.to_numpy()], PUBLIC_PLACES.schema.names).cast(PUBLIC_PLACES.schema)
