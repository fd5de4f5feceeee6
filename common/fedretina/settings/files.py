"""Settings as TOML files, with the names of the command-line options as keys."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from fedretina.errors import InputError
from fedretina.settings.fields import Options

FORMAT = 1
_PATH_KEYS = ("data", "test", "labels", "test_labels", "weights")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's values by field name; its relative paths start at the file's folder."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, a path with "
            "backslashes single ones, and a number a decimal point."
        ) from None
    values = by_field(document, str(path))
    if (version := values.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{path} has format {version!r}, not {FORMAT}. Upgrade fedretina.")
    return {
        key: _beside(path, value) if key in _PATH_KEYS else value for key, value in values.items()
    }


def by_field(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Takes `local-epochs` and `local_epochs` alike."""
    named: dict[str, Any] = {}
    for key, value in values.items():
        field = key.lower().replace("-", "_")
        if field in named:
            raise InputError(f"{source} gives {key} twice. Remove one of them.")
        named[field] = value
    return named


def to_toml(settings: Options) -> str:
    values = settings.model_dump(mode="json", exclude_none=True)
    keyed = {key.replace("_", "-"): value for key, value in values.items()}
    return tomli_w.dumps({"format": FORMAT, **keyed})


def _beside(file: Path, value: object) -> object:
    if isinstance(value, list):
        return [_beside(file, item) for item in value]
    return file.parent / Path(value).expanduser() if isinstance(value, str) else value
