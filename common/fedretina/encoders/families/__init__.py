"""One `Encoder` a file. Every file here is found unlisted, as are those of FEDRETINA_PLUGINS."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from fedretina.core.plugins import load_plugins

if TYPE_CHECKING:
    from fedretina.encoders.network import Encoder

ENCODERS: dict[type, type["Encoder"]] = {}


def encoder_for(body: object) -> type["Encoder"]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    load_plugins()
    return next(ENCODERS[kind] for kind in type(body).__mro__ if kind in ENCODERS)
