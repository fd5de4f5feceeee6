"""A result folder in a few lines, on standard output."""

from pathlib import Path

from fedretina.metrics.figures import Json
from fedretina.runs.documents import read_metrics
from fedretina_cli.terminal import say, warn

_HEADLINES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "ece_sweep": "ECE sweep",
}


def show_result(folder: Path) -> None:
    metrics = read_metrics(folder)
    for warning in metrics["warnings"]:
        warn(warning)
    test = metrics["test"]
    kind = "synthetic test" if metrics["synthetic"] else "test"
    say(f"On {test['n']} {kind} images (95% interval):")
    for key, name in _HEADLINES.items():
        say(f"  {name:<18} {with_interval(test, key)}")
    say(f"The result is in {folder}")


def with_interval(figures: Json, key: str) -> str:
    if figures[key] is None:
        return "undefined"
    bounds = figures["intervals"][key]
    return f"{figures[key]:.3f}" + (f" ({bounds[0]:.3f} to {bounds[1]:.3f})" if bounds else "")
