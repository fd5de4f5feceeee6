"""Downloads from Hugging Face: the only connection that training ever opens to the outside."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from fedretina.errors import WeightsError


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
