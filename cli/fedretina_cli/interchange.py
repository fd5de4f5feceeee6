"""The commands that carry models and images to and from other software."""

import typer

commands = typer.Typer()
