"""Turns the fields of a settings model into options, so that each is described once."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from fedretina.settings.fields import Options, as_typed, flag
from fedretina.settings.presets import PRESETS

Command = Callable[..., None]
Given = dict[str, Any]

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or its model file.")]
Out = Annotated[Path, typer.Option("--out", help="Where the result goes.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Go on with the unfinished run at --out, if there is one.")
]
Preset = Annotated[str | None, typer.Option(help=f"Start from one of {', '.join(PRESETS)}.")]
Config = Annotated[
    Path | None, typer.Option(help="A TOML file of settings, such as a run's config.toml.")
]


def settings_options(
    *models: type[Options], without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Adds an option per field; the command's `given` receives those that the user typed.

    They arrive as text, so that an option and a line in a file are checked by the same code.
    """
    fields = {k: v for model in models for k, v in model.model_fields.items() if k not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            typed = {name: arguments.pop(name) for name in fields}
            command(**arguments, given={k: v for k, v in typed.items() if v is not None})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "given"]
        parameters = own + [_option(name, field) for name, field in fields.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    text = field.description or ""
    if field.is_required():
        text += " Required."
    elif (
        field.default_factory is None and field.default not in (None, ()) and "Default" not in text
    ):
        text += f" Default: {as_typed(field.default)}."
    annotation: Any
    if field.annotation in (bool, bool | None):
        switch = f"{flag(name)}/{flag('no_' + name)}"
        annotation = Annotated[bool | None, typer.Option(switch, help=text, show_default=False)]
    else:
        option = typer.Option(flag(name), help=text, metavar=_placeholder(field.annotation))
        annotation = Annotated[str | None, option]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def _placeholder(annotation: object) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(get_args(annotation))
    if get_args(annotation)[1:] == (type(None),) or get_origin(annotation) is Annotated:
        return _placeholder(get_args(annotation)[0])
    names: dict[object, str] = {int: "N", float: "NUMBER", Path: "PATH"}
    return names.get(annotation, "TEXT")
