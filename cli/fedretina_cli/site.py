"""A hospital's commands."""

import typer

commands = typer.Typer(help="Take part in a federation.", no_args_is_help=True)
