"""The POI categories around each place."""

from pyspark.sql import functions as F

from ..core.schemas import PLACE_POIS, PLACES
from ..sources.pois import read_pois
from .runner import Findings, StageRunner
from .spatial import nearby_pois


def build(run: StageRunner) -> Findings:
    if not run.files["pois"]:
        run.write(PLACE_POIS, PLACE_POIS.schema.empty_table())
        return Findings()
    pois, counts = read_pois(run.files["pois"], run.settings.input, run.settings.timezone)
    places = run.read(PLACES).withColumn("weight", F.lit(1.0))
    run.write(PLACE_POIS, nearby_pois(run.engine, places, pois, run.settings.pois.radius_m, "place_id", ["weight"]))
    return Findings({"pois": counts})
