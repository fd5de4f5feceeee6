"""A result folder in a few lines, on standard output."""

from pathlib import Path

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.results.documents import REPORT, read_metrics
from fedretina_cli.terminal import say, say_table, warn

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
    # Without test images there are no figures, and a warning has said why.
    if metrics["test"]["n"]:
        _show_figures(metrics)
    say(f"The result is in {folder}")
    show_report(folder)


def _show_figures(metrics: Json) -> None:
    test = metrics["test"]
    kind = "synthetic test" if metrics["synthetic"] else "test"
    say(f"On {test['n']} {kind} images (95% interval):")
    for key, name in _HEADLINES.items():
        say(f"  {name:<18} {with_interval(test, key)}")
    if refused := test.get("ungradable"):
        say(f"`predict` would refuse {refused} of them. On the other {test['n'] - refused}:")
        for key, name in _HEADLINES.items():
            say(f"  {name:<18} {with_interval(test['gradable'], key)}")
    if metrics.get("alone"):
        _show_gains(metrics)
    if "shifts" in metrics:
        _show_shifts("Under each shift", metrics["shifts"])
        for name, group in metrics.get("groups", {}).items():
            _show_shifts(
                f"Where {metrics['group_by']} is {name} ({group['n']} images)", group["shifts"]
            )


def show_report(folder: Path) -> None:
    if (folder / REPORT).is_file():
        say(f"Its report is {folder / REPORT}")


def _show_gains(metrics: Json) -> None:
    say("Was joining worth it? Accuracy on each site's test patients:")
    sites = {**metrics.get("sites", {}), "all sites": metrics["test"] | {"alone": metrics["alone"]}}
    rows = [
        [
            name,
            str(site["n"]),
            f"{site['accuracy']:.3f}",
            f"{alone['accuracy']:.3f}",
            with_interval(alone, "accuracy_gain"),
        ]
        for name, site in sites.items()
        if site and (alone := site["alone"])
    ]
    say_table(["site", "images", "federated", "alone", "gain"], rows)


def _show_shifts(title: str, shifts: Json) -> None:
    say(f"{title}:")
    keys = ("auc", "auc_drop", "ece_sweep")
    rows = [[name, *(with_interval(shift, key) for key in keys)] for name, shift in shifts.items()]
    header = ["shift", "AUC", "AUC drop", "ECE sweep"]
    if "ungradable" in shifts["clean"]:
        header += ["ungradable", "AUC of the rest"]
        for row, shift in zip(rows, shifts.values(), strict=True):
            row += [str(shift["ungradable"]), with_interval(shift["gradable"], "auc")]
    say_table(header, rows)


def with_interval(figures: Json, key: str) -> str:
    if figures[key] is None:
        return "undefined"
    bounds = figures["intervals"][key]
    span = f"{bounds[0]:.3f} to {bounds[1]:.3f}" if bounds else TOO_FEW
    return f"{figures[key]:.3f} ({span})"
