"""Downloads from Hugging Face: the only connection that training ever opens to the outside."""

import logging
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from fedretina.errors import WeightsError


def hub_file(model: str, repository: str, filename: str, *, download: bool) -> Path:
    # Asked directly, the hub client would call home even for a file that it already has.
    if isinstance(cached := try_to_load_from_cache(repository, filename), str):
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
        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # The client raises its transport's errors as well as its own.
        raise WeightsError(
            f"Cannot download the weights of {model} from huggingface.co/{repository} "
            f"({type(error).__name__}). {remedy}"
        ) from error
