"""The coordinator's commands."""

import typer

from fedretina_cli.options import Out
from fedretina_cli.terminal import say

commands = typer.Typer(help="Coordinate a real federation.", no_args_is_help=True)


@commands.command()
def bundle(out: Out) -> None:
    """Write the Flower app folder that `flwr run` takes. It holds no code."""
    from fedretina_server.bundle import write_bundle

    write_bundle(out)
    say(f"The Flower app is in {out}")
