"""Defaults, then a preset, then a file, then options: each overrides the ones before."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedretina.errors import InputError
from fedretina.machine import fastest_precision
from fedretina.settings.fields import flag, validated
from fedretina.settings.files import read_toml
from fedretina.settings.presets import PRESETS
from fedretina.settings.run import Settings


def compose(
    options: Mapping[str, Any], *, preset: str | None = None, config: Path | None = None
) -> Settings:
    """Settings with every default filled in, so that writing them down repeats the run."""
    from_file = read_toml(config) if config else {}
    preset_in_file = from_file.pop("preset", None)
    values = {**_preset(preset or preset_in_file), **from_file, **options}
    values.setdefault("precision", fastest_precision(str(values.get("device", "auto"))))
    if isinstance(values.get("data"), Path):
        values["data"] = [values["data"]]

    def name(field: str) -> str:
        if field in from_file and field not in options:
            return f"In {config}, {field.replace('_', '-')}"
        return flag(field)

    settings = validated(Settings, values, name)
    return _one_site_per_folder(settings, options) if len(settings.data) > 1 else settings


def _preset(name: object) -> Mapping[str, object]:
    if name is None:
        return {}
    if not isinstance(name, str) or name not in PRESETS:
        raise InputError(f"--preset cannot be {name!r}: choose one of {', '.join(PRESETS)}.")
    return PRESETS[name]


def _one_site_per_folder(settings: Settings, options: Mapping[str, Any]) -> Settings:
    sites = settings.replace(clients=len(settings.data), partition="iid", test=None)
    for field in ("clients", "partition", "test"):
        # A preset's ten clients yield to the folders; a number that the user typed does not.
        given = field in options or field != "clients"
        if given and getattr(settings, field) != getattr(sites, field):
            raise InputError(
                f"{flag(field)} applies to a single folder: with {len(settings.data)} folders, "
                "each is one site with its own test patients. Leave the option out."
            )
    return sites
