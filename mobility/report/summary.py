"""Metrics as people read them."""

from pathlib import Path
from typing import Any

from ..core.progress import say, show_table

HEADLINE_METRICS = ("acc@1", "acc@5", "acc@10", "mrr", "ndcg@10", "pre@1", "pre@10", "pre@50", "log_loss")


def figure(key: str, value: float) -> str:
    """Log loss as it is; the others in percent."""
    return f"{value:.3f}" if key.endswith("log_loss") else f"{100 * value:.{2 if 'pre@' in key else 1}f}"


def scored(metrics: dict[str, Any]) -> tuple[str, dict[str, dict[str, float]]]:
    """What was scored, and each model's headline figures: on the test period, or on validation without one."""
    title = f"{metrics['test_samples']:,} test targets" if metrics["models"] else "the validation targets"
    models = metrics["models"] or metrics["validation"]
    # A user's own model is named by its path.
    return title, {
        Path(name).name: {key: row[key] for key in HEADLINE_METRICS if key in row} for name, row in models.items()
    }


def shares(metrics: dict[str, Any]) -> str:
    return ", ".join(f"{share:.1%} {name.replace('_', ' ')}" for name, share in metrics["shares"].items())


def show_metrics(metrics: dict[str, Any]) -> None:
    title, models = scored(metrics)
    say(f"\nPercent, on {title}{' of synthetic data' * metrics['synthetic']} ({shares(metrics)}):")
    keys = next(iter(models.values()))
    show_table(["model", *keys], ([name, *(figure(key, row[key]) for key in keys)] for name, row in models.items()))
