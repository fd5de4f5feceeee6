"""The commands that run a paper's whole experiment."""

import typer

commands = typer.Typer(help="Run a paper's whole experiment.", no_args_is_help=True)
