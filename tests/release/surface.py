"""Describes what programs may rely on: commands, Python names, and the layout of result files.

As a script it prints the first two, for whichever fedretina is on the import path.
"""

import csv
import importlib
import inspect
import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open

SNAPSHOT = Path(__file__).with_name("surface.json")
_APIS = ["fedretina.api", "fedretina_simulation.api"]
_OTHER_NAMES = [
    "fedretina.api:Model.classes",
    "fedretina.api:Model.predict",
    "fedretina.api:Model.threshold",
    "fedretina.imaging.preprocess:network_inputs",
    "fedretina.report:write_report",
    "fedretina.synthetic.fundus_folder:write_fundus_folder",
    "fedretina.synthetic.oct_folder:write_oct_folder",
    "fedretina_client.app:app",
    "fedretina_server.app:app",
    "fedretina_simulation.api:FedAvg.aggregate",
    "fedretina_simulation.api:FedProx.aggregate",
]
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", type(None): None}


def commands():
    from typer.main import get_command

    from fedretina_cli.main import app

    return dict(_commands("fedretina", get_command(app)))


def _commands(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    described = {
        "arguments": [{"required": a.required, "several": a.nargs != 1} for a in arguments],
        "options": {flag: _option(o) for o in options for flag in [*o.opts, *o.secondary_opts]},
    }
    yield name, described
    for word, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from _commands(f"{name} {word}", below)


def _option(option):
    # The settings' own defaults and choices are not Typer's, and stand in the help alone.
    stated = re.search(r"Default: (.*?)\.(?: |$)", option.help or "")
    default = None if option.is_flag or option.default is None else str(option.default)
    listed = option.metavar.split("|") if "|" in (option.metavar or "") else []
    return {
        "flag": option.is_flag,
        "required": option.required or (option.help or "").endswith("Required."),
        "default": stated[1] if stated else default,
        "choices": list(getattr(option.type, "choices", listed)),
    }


def python_names():
    names = [f"{api}:{name}" for api in _APIS for name in importlib.import_module(api).__all__]
    return {name: _python_name(name) for name in names + _OTHER_NAMES}


def _python_name(name):
    module, path = name.split(":")
    value = importlib.import_module(module)
    for part in path.split("."):
        value = getattr(value, part)
    if inspect.isclass(value):
        return {"is": "exception" if issubclass(value, Exception) else "class", "parameters": []}
    if not inspect.isfunction(value):
        return {"is": type(value).__name__, "parameters": []}
    parameters = [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(value).parameters.values()
    ]
    return {"is": "function", "parameters": parameters}


def layout(result):
    """For each file of a result: its CSV columns, or its fields with their types."""
    files = sorted(result.rglob("*")) if result.is_dir() else [result]
    return {
        path.relative_to(result).as_posix(): _layout(path)
        for path in files
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".png"
    }


def _layout(path):
    match path.suffix:
        case ".csv":
            with path.open(newline="", encoding="utf-8") as file:
                return next(csv.reader(file))
        case ".json":
            return fields(json.loads(path.read_text()))
        case ".jsonl":
            return fields([json.loads(line) for line in path.read_text().splitlines()])
        case ".safetensors":
            with safe_open(path, "numpy") as file:
                head = dict.fromkeys(key for key in list(file.keys()) if key.startswith("head."))
                return fields({"metadata": _parsed(file.metadata()), "tensors": head})
        case ".onnx":
            import onnx

            model = onnx.load(path)
            ends = dict.fromkeys(end.name for end in [*model.graph.input, *model.graph.output])
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            return fields({"metadata": _parsed(metadata), "tensors": ends})
        # A run's config.toml need only be accepted: it may leave out what the run did not use.
        case ".toml" if path.name != "config.toml":
            return fields(tomllib.loads(path.read_text()))
    return {}


def _parsed(metadata):
    parsed = dict(metadata)
    for key, text in metadata.items():
        with suppress(ValueError):
            parsed[key] = json.loads(text)
    return parsed


def audit_fields(lines):
    """The fields of each event and kind, so that the values of both are held too."""
    by_kind = {}
    for line in lines:
        by_kind.setdefault(f"{line['event']} {line.get('kind', '')}".strip(), []).append(line)
    return fields(by_kind)


def fields(value, path=""):
    """Each field's type by its path. A list's items share one path, and null has no type."""
    if isinstance(value, dict):
        found, below = {path: "object"}, [(f"{path}.{k}", item) for k, item in value.items()]
    elif isinstance(value, list):
        found, below = {path: "list"}, [(f"{path}[]", item) for item in value]
    else:
        return {path: _JSON_TYPES[type(value)]}
    for name, item in below:
        found |= {key: kind or found.get(key) for key, kind in fields(item, name).items()}
    return found


def lost_fields(released, current):
    """A figure may have become undefined, and a list empty."""
    return [
        path
        for path, kind in released.items()
        if (path not in current and not path.endswith("[]"))
        or (kind and current.get(path) not in (kind, None))
    ]


def lost_from_files(released, current):
    """Files, fields and columns may be added, columns at the end."""
    lost = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        before, now = released[name], current[name]
        if isinstance(before, dict):
            lost += [f"{name}: {path}" for path in lost_fields(before, now)]
        elif now[: len(before)] != before:
            lost.append(f"{name}: the columns {before} became {now}")
    return sorted(lost)


def released():
    return json.loads(SNAPSHOT.read_text())


if __name__ == "__main__":
    print(json.dumps({"commands": commands(), "python": python_names()}))
