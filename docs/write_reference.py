"""Writes the part of reference.md that comes from the parser."""

from collections.abc import Iterator
from pathlib import Path

import click
import typer

from fedretina_cli.main import app

PAGE = Path(__file__).with_name("reference.md")
MARK = "<!-- write_reference.py writes everything below. -->\n"


def commands(group: click.Command, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in getattr(group, "commands", {}).items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def generated() -> str:
    lines = ["", "## Commands", "", "| Command | Does |", "|---|---|"]
    takers: dict[str, list[str]] = {}
    for name, command in commands(typer.main.get_command(app)):
        usage = ["fedretina", name]
        for parameter in command.params:
            if not isinstance(parameter, click.Option):
                usage.append(parameter.human_readable_name)
            elif not parameter.hidden:
                takers.setdefault(_row(parameter), []).append(name)
                usage += [_usage(parameter)] * parameter.required
        lines.append(f"| `{' '.join(usage)}` | {_cell(command.help)} |")
    groups: dict[tuple[str, ...], list[str]] = {}
    for row, names in takers.items():
        groups.setdefault(tuple(names), []).append(row)
    lines += ["", "## Options"]
    for group, rows in groups.items():
        lines += ["", f"Of {', '.join(f'`{name}`' for name in group)}:", ""]
        lines += ["| Option | Meaning |", "|---|---|", *rows]
    return "\n".join(lines) + "\n"


def _usage(option: click.Option) -> str:
    value = "" if option.is_flag else f" {option.metavar or option.type.name.upper()}"
    return ", ".join([*option.opts, *option.secondary_opts]) + value


def _row(option: click.Option) -> str:
    shown = option.default not in (None, False) and not option.required
    default = f" Default: {option.default}." if shown else ""
    return f"| `{_cell(_usage(option))}` | {_cell(option.help)}{default} |"


def _cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


if __name__ == "__main__":
    written, _ = PAGE.read_text(encoding="utf-8").split(MARK)
    PAGE.write_text(written + MARK + generated(), encoding="utf-8")
