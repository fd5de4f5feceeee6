"""The model card: what the model is, what made it, and what it is not for."""

from pathlib import PurePath

from fedretina.report.blocks import Block, Facts, Section
from fedretina.report.result import Result
from fedretina.report.sections.training import label_counts
from fedretina.report.words import counted, listed
from fedretina.results.documents import CONFIG, Privacy
from fedretina.results.tables import SPLIT
from fedretina.settings.files import by_field
from fedretina.settings.run import Settings
from fedretina.settings.strategies import STRATEGIES

RESEARCH_USE = (
    "Research use only. This is not a medical device, and must not guide the care of a patient. "
    "Its figures hold for images like those tested: other cameras, clinics and populations may "
    "give worse ones. It refuses pictures that it finds ungradable, and answers any other with "
    "one of its classes, even a picture of another disease."
)
_SCOPES = {
    "head": "a linear classifier, on a frozen pretrained network",
    "last-block": "the classifier and the network's last block",
    "all": "the whole network",
}
_PATHS = ("data", "test", "labels", "test-labels", "weights")


def model_card(result: Result) -> Section:
    blocks: list[Block] = [RESEARCH_USE, Facts("Model", _model(result))]
    if data := _data(result):
        blocks.append(Facts("Data", data))
    if result.settings:
        blocks.append(all_settings("Settings", result))
    return Section("Model card", [*blocks, versions(result)])


def all_settings(title: str, result: Result) -> Facts:
    settings = result.settings | {"min-patients": _enforced_minimum(result)}
    hidden = {"format", *_listed_but_unused(result)}
    pairs = [(key, _setting(key, value)) for key, value in settings.items() if key not in hidden]
    return Facts(title, pairs, compact=True)


def _listed_but_unused(result: Result) -> set[str]:
    """The first release's config.toml lists every setting, even two that no run reads together."""
    if not {"shrinkage", "mu"} <= result.settings.keys():
        return set()
    run = Settings.model_construct(**by_field(result.settings, CONFIG))
    needs = STRATEGIES.get(run.strategy, STRATEGIES["fedprox"])
    unused = run.unused(needs, pools_itself=result.card.backbone.architecture.pools_itself)
    return {name.replace("_", "-") for name in unused}


def _enforced_minimum(result: Result) -> str:
    """A site enforces the larger of the run's minimum and its own."""
    asked = result.settings.get("min-patients", 0)
    minima = {name: site.get("min_patients") for name, site in result.sites.items()}
    minima |= dict.fromkeys(result.withholding)
    known = sorted({minimum for minimum in minima.values() if minimum is not None})
    enforced = f"{known[0]} to {known[-1]}" if len(known) > 1 else str(max(known, default=asked))
    silent = [name for name, minimum in minima.items() if minimum is None]
    # Only a local run has this file, and its sites have no minimum of their own.
    if not silent or (result.folder / SPLIT).exists():
        return enforced
    who = f"sites {listed(silent)} do" if len(silent) > 1 else f"site {silent[0]} does"
    return f"at least {asked}; {who} not say" + f", and the rest enforced {enforced}" * bool(known)


def versions(result: Result) -> Facts:
    pairs = [("fedretina", result.metrics["fedretina"]), *result.metrics["libraries"].items()]
    return Facts("Versions, on the machine that wrote this result", pairs, compact=True)


def _model(result: Result) -> list[tuple[str, str]]:
    card, settings = result.card, result.settings
    height, width = card.pipeline.size
    facts = [
        ("Classes", listed(card.classes)),
        ("Network", f"{card.backbone.architecture.name}, in {card.pipeline.precision}"),
        ("Input", f"{width} × {height} pixels, after “{card.pipeline.preprocess}” preprocessing"),
    ]
    if settings:
        chosen = [f"{name} {value:.3g}" for name, value in result.metrics["chosen"].items()]
        exchanges = counted(result.metrics["exchanges"], "exchange")
        facts += [
            ("Trained", _SCOPES[settings["scope"]]),
            ("Strategy", f"{settings['strategy']}, in {exchanges} with the sites"),
            ("Chosen on validation", listed(chosen) or "nothing"),
        ]
    if card.threshold is not None:
        facts.append(("Threshold", f"{card.threshold:.3f} for {card.classes[1]}"))
    return [*facts, ("Run", card.run_id), ("Network's hash", card.backbone.fingerprint[:32])]


def _data(result: Result) -> list[tuple[str, str]]:
    facts = [
        (split, counted(sum(map(sum, sites.values())), "image"))
        for split, sites in label_counts({} if result.withholding else result.sites).items()
    ]
    if result.site_count:
        facts.append(("Sites", str(result.site_count)))
    if result.site_count > 1 and (privacy := result.metrics.get("privacy")):
        facts.append(("Privacy level", Privacy.model_validate(privacy).explained()))
    if result.settings:
        facts.append(("Split by", result.settings["split-by"]))
    elif "seed" in result.metrics:
        facts.append(("Seed", str(result.metrics["seed"])))
        facts.append(("Training", "described in the report of the model's own run"))
    if left_out := result.metrics.get("left_out"):
        facts.append(("Left out", f"{counted(left_out, 'image')} that the model was fitted on"))
    if result.metrics.get("synthetic"):
        facts.append(("Source", "synthetic images, in training or in this test"))
    return facts


def _setting(key: str, value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(_setting(key, item) for item in value) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    # A path's last part names the data set; the rest is nobody's business.
    return PurePath(str(value)).name if key in _PATHS else str(value)
