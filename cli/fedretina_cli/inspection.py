"""The command that checks a data set."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Splitting
from fedretina.settings.run import Settings, compose
from fedretina_cli.options import Config, Given, Preset, settings_options
from fedretina_cli.terminal import progress_bars, say, say_table

if TYPE_CHECKING:
    from fedretina.results.inspection import Inspection

commands = typer.Typer()

_NOT_ABOUT_DATA = {*Settings.model_fields} - {*Reading.model_fields, *Splitting.model_fields}
_MOST_DETAILS = 20
_MOST_SIZES = 5


@commands.command()
@settings_options(Settings, without=_NOT_ABOUT_DATA)
def inspect(
    given: Given,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder, or a MedMNIST file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    preset: Preset = None,
    config: Config = None,
) -> None:
    """Show what is in a data set, and what is wrong with it."""
    from fedretina.results.inspection import inspect_data

    settings = compose({**given, "data": [data]}, preset=preset, config=config)
    with progress_bars() as progress:
        inspection = inspect_data(settings.data[0], settings, settings, progress)
    if as_json:
        print(json.dumps(inspection.document, indent=2))
    else:
        _show(inspection, settings.data[0])


def _show(inspection: "Inspection", root: Path) -> None:
    document = inspection.document
    kind = "synthetic images" if document["synthetic"] else "images"
    say(f"{document['images']} {kind} of {document['patients']} patients in {root}\n")
    _show_counts(document)
    sizes = [f"{size['width']}×{size['height']} ({size['images']})" for size in document["sizes"]]
    others = [f"and {len(sizes) - _MOST_SIZES} more"] if len(sizes) > _MOST_SIZES else []
    say(f"\nSizes: {', '.join(sizes[:_MOST_SIZES] + others) or 'none'}")
    for finding in inspection.findings:
        say(f"\nWarning: {finding.note}")
        for detail in finding.details[:_MOST_DETAILS]:
            say("  " + detail.replace(f"{root}/", "").replace("\n", r"\n"))
        if len(finding.details) > _MOST_DETAILS:
            say(f"  and {len(finding.details) - _MOST_DETAILS} more; --json gives them all")
    if not any(document[key] for key in ("unreadable", "duplicates", "leaks")):
        say("\nNo unreadable files, duplicates, conflicting labels or leaks were found.")


def _show_counts(document: dict[str, Any]) -> None:
    parts = {**document["splits"], "all": document}
    rows = []
    for name in document["classes"]:
        cells = (f"{p['classes'][name]} ({p['patients_by_class'][name]})" for p in parts.values())
        rows.append([name, *cells])
    rows.append(["all", *(f"{part['images']} ({part['patients']})" for part in parts.values())])
    say_table(["Images (patients)", *parts], rows)
