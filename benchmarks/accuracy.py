"""Next-location accuracy as rows of docs/results.md: the mean over seeds of what `mobility run` reports.

python benchmarks/accuracy.py CONFIG [key=value ...] [--models habit mhsa ...] [--seeds 0 1 2]
"""

import argparse

import pandas as pd

import mobility

KEYS = ["acc@1", "acc@5", "acc@10", "mrr", "ndcg@10"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--models", nargs="+", default=["habit"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()

    rows = []
    for model in given.models:
        for seed in given.seeds:
            project = mobility.open(
                given.config, f"model.name={model}", f"seed={seed}", "ray.workers=0", *given.overrides
            )
            metrics = project.run()
            rows += [{"model": name, "seed": seed, **scores} for name, scores in metrics["models"].items()]
    print(f"{metrics['test_samples']:,} targets; {metrics['shares']}; split {metrics['split']}")
    print(f"| Model | {' | '.join(KEYS)} | ece | sd of acc@1 |")
    for name, runs in pd.DataFrame(rows).drop_duplicates(["model", "seed"]).groupby("model", sort=False):
        means = " | ".join(f"{100 * runs[key].mean():.1f}" for key in KEYS)
        print(f"| `{name}` | {means} | {runs['ece'].mean():.3f} | {100 * runs['acc@1'].std():.1f} |")


if __name__ == "__main__":
    main()
