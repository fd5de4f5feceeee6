"""Users' own shifts and tasks: Python files that FEDRETINA_PLUGINS names.

Only this machine's environment can name one. No request, setting or model file can.
"""

import functools
import hashlib
import os
import sys
import types
from pathlib import Path

from fedretina.core.errors import InputError

VARIABLE = "FEDRETINA_PLUGINS"


def plugin_files() -> list[Path]:
    return [
        Path(name).absolute() for name in os.environ.get(VARIABLE, "").split(os.pathsep) if name
    ]


def load_plugins() -> str:
    """Runs each file once. Returns their hashes, so that an edited shift is computed anew."""
    return "".join(map(_load, plugin_files()))


@functools.cache
def _load(path: Path) -> str:
    try:
        source = path.read_bytes()
        digest = hashlib.sha256(source).hexdigest()
        module = sys.modules[f"plugin_{digest}"] = types.ModuleType(f"plugin_{digest}")
        module.__file__ = str(path)
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise InputError(
            f"{VARIABLE} names {path}, which cannot be loaded ({type(error).__name__}: {error})."
        ) from error
    return digest
