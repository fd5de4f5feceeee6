"""The `fedretina` command. Each subcommand imports its work only when it runs."""

import io
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedretina.core.bulk import collect_seldom
from fedretina.core.errors import InputError, RunError
from fedretina.core.offline import FLOWER_ENVIRONMENT
from fedretina.core.plugins import load_plugins
from fedretina_cli import (
    adaptation,
    budget,
    cache,
    comparison,
    federation,
    fetch,
    forgetting,
    inspection,
    interchange,
    scoring,
    site,
    study,
    training,
)
from fedretina_cli.terminal import complain

app = typer.Typer(
    help="Train one retinal image classifier across clinics, without sharing images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(training.commands)
app.add_typer(inspection.commands)
app.add_typer(scoring.commands)
app.add_typer(comparison.commands)
app.add_typer(adaptation.commands)
app.add_typer(interchange.commands)
app.add_typer(forgetting.commands)
app.add_typer(cache.commands, name="cache")
app.add_typer(study.commands, name="study")
app.add_typer(fetch.commands, name="fetch")
app.add_typer(federation.commands, name="federation")
site.commands.add_typer(budget.commands)
app.add_typer(site.commands, name="site")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fedretina {version('fedretina')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    collect_seldom()
    os.environ.update(FLOWER_ENVIRONMENT)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error, a name that the terminal cannot show is spelled out.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A scheduler's SIGTERM must clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        load_plugins()
        app(prog_name="fedretina")
    except (InputError, RunError, OSError) as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
