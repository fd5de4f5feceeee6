"""What --model may be, and its published weights: the only download that training makes."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from timm.models import PretrainedCfg

from fedretina.core.errors import InputError, WeightsError
from fedretina.encoders.tags import DEFAULT_TAGS
from fedretina.settings.foundation_models import FOUNDATION_MODELS, timm_name

TRANSFORMERS_NAME = re.compile(
    r"microsoft/(?:resnet-(?P<depth>\d+)|(?P<swin>swin-[a-z]+-patch4-window\d+-\d+)(?:-in22k)?)"
)


def architecture_name(model: str) -> str:
    if found := TRANSFORMERS_NAME.fullmatch(model):
        return found["swin"].replace("-", "_") if found["swin"] else f"resnet{found['depth']}"
    return timm_name(model)


def published_config(model: str) -> PretrainedCfg:
    """timm's description of the weights; for a Transformers name, of its timm equivalent."""
    if known := FOUNDATION_MODELS.get(model):
        return PretrainedCfg(mean=known.mean, std=known.std)
    name = architecture_name(model)
    tag = model.partition(".")[2] or DEFAULT_TAGS.get(name)
    if not timm.is_model(name):
        raise InputError(
            f"--model cannot be {model!r}: give a timm name such as resnet18, or one such as "
            "microsoft/resnet-50 or microsoft/swin-tiny-patch4-window7-224."
        )
    try:
        return timm.get_pretrained_cfg(f"{name}.{tag}" if tag else name) or PretrainedCfg()
    except RuntimeError:
        tags = [each.partition(".")[2] for each in timm.list_pretrained(f"{name}.*")]
        raise InputError(
            f"--model cannot be {model!r}: timm's tags for {name} are {', '.join(tags) or 'none'}."
        ) from None


def hub_file(model: str, repository: str, names: Sequence[str], *, download: bool) -> Path:
    """The first of the named files that the repository has."""
    # Asked directly, the hub client would call home even for a file that it already has.
    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    remedy = (
        f"On a machine with internet, run `fedretina fetch weights {model} --out FILE`, copy "
        "the file here, and name it with --weights (at a site: `weights`)."
    )
    if not download:
        raise WeightsError(f"The weights of {model} are not on this machine. {remedy}")
    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return _download(repository, names)
    except Exception as error:  # The client raises its transport's errors as well as its own.
        raise WeightsError(
            f"Cannot download the weights of {model} from huggingface.co/{repository} "
            f"({type(error).__name__}). {remedy}"
        ) from error


def _download(repository: str, names: Sequence[str]) -> Path:
    for name in names[:-1]:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(repository, name))
    return Path(hf_hub_download(repository, names[-1]))
