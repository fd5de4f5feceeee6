"""The command that checks a data set."""

import typer

commands = typer.Typer()
