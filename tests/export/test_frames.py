import pytest
import trackintel
from trackintel.analysis import location_identifier

from mobility import MobilityError


def test_trackintel_takes_stays_visits_and_trips_as_they_are(prepared):
    stays, visits = (trackintel.Staypoints(prepared.table(name, geo=True)) for name in ("stays", "visits"))
    assert stays.geometry.x.tolist() == prepared.table("stays")["lon"].tolist()
    assert str(stays["started_at"].dt.tz) == prepared.config.timezone
    assert len(trackintel.Triplegs(prepared.table("trips", geo=True))) == prepared.tables.count("trips")
    located, _ = stays.generate_locations(epsilon=100, num_samples=1)
    assert located["location_id"].notna().all()
    homes = location_identifier(visits, pre_filter=False).query("purpose == 'home'")
    assert (homes["activity"] == "home").mean() > 0.9


def test_places_are_polygons_and_a_table_without_positions_says_so(prepared):
    assert set(prepared.table("places", geo=True).geom_type) <= {"Polygon", "MultiPolygon"}
    with pytest.raises(MobilityError, match="no positions"):
        prepared.table("users", geo=True)
