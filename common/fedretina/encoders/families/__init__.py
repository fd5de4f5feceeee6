"""One `Encoder` a file. Every file here is found unlisted, as are those of FEDRETINA_PLUGINS."""

import hashlib
import importlib
import pkgutil
from typing import TYPE_CHECKING

from fedretina.core.plugins import load_plugins

if TYPE_CHECKING:
    from fedretina.encoders.network import Encoder

ENCODERS: dict[type, type["Encoder"]] = {}


def encoder_for(body: object) -> type["Encoder"]:
    for name in shipped_families():
        importlib.import_module(name)
    load_plugins()
    known = (ENCODERS[kind] for kind in type(body).__mro__ if kind in ENCODERS)
    return next(encoder for encoder in known if encoder.suits(body))


def shipped_families() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__, f"{__name__}.")]


def plugin_families() -> str:
    """A hash of the plugins that hold an encoder, so that an edited one is computed anew."""
    load_plugins()
    # A plugin's module is named by the hash of its file.
    modules = {encoder.__module__ for encoder in ENCODERS.values()}
    plugins = sorted(name for name in modules if not name.startswith("fedretina."))
    return hashlib.sha256(repr(plugins).encode()).hexdigest()[:16] if plugins else ""
