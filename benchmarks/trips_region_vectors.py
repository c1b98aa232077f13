"""Scores a trained project's region vectors on the 180-region Manhattan benchmark, by its published protocol.

mobility run conf/nyc-manhattan.yaml && python benchmarks/trips_region_vectors.py conf/nyc-manhattan.yaml
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score, r2_score
from sklearn.model_selection import KFold, cross_val_predict

import mobility


def score(vectors: np.ndarray, labels: pd.DataFrame) -> dict[str, float]:
    clusterings = [KMeans(12, n_init=10, random_state=seed).fit_predict(vectors) for seed in range(10)]
    figures = {
        name: np.mean([agreement(labels["district"], clusters) for clusters in clusterings])
        for name, agreement in (("nmi", normalized_mutual_info_score), ("ari", adjusted_rand_score))
    }
    for name in ("crimes", "checkins"):
        figures[f"{name}_r2"] = r2_score(labels[name], cross_val_predict(Ridge(1), vectors, labels[name], cv=KFold(5)))
    return {name: round(float(value), 3) for name, value in figures.items()}


def main(config: str, *overrides: str) -> None:
    project = mobility.open(config, *overrides)
    features = json.loads(Path(project.config.input.zones).read_text())["features"]
    labels = pd.DataFrame([feature["properties"] for feature in features])
    ids = labels["region_id"].astype(str)
    vectors = np.stack(project.table("region_vectors").set_index("region_id").loc[ids, "vector"])
    positions = project.table("regions").set_index("region_id").loc[ids, ["lon", "lat"]].to_numpy()
    print(json.dumps({"vectors": score(vectors, labels), "coordinates": score(positions, labels)}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
