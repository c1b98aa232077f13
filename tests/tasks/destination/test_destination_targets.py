import numpy as np
import pytest

from mobility.study.totals import intervals_and_leads


def test_intervals_cover_the_trips_between_regions_as_the_metrics_do(taxis, trained):
    run = trained("random")
    scores = run.metrics["models"]
    found = intervals_and_leads(taxis.task, str(run.out / "tables/predictions"), ["random", "counts"])
    assert found["leads"]["counts"]["value"] == pytest.approx(scores["random"]["pre@10"] - scores["counts"]["pre@10"])
    assert np.mean(found["intervals"]["counts"]["log_loss"]) == pytest.approx(scores["counts"]["log_loss"], abs=1e-4)
