"""Loads a Transformers ResNet or Swin, and proves that its timm equivalent computes the same."""

from pathlib import Path
from types import ModuleType
from typing import Any

import timm
import torch

from fedretina.errors import WeightsError, examples
from fedretina.models.state_files import State
from fedretina.models.transformers_keys import with_timm_keys


def require_transformers(model: str) -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise WeightsError(
            f"The weights of {model} need the transformers package. Run "
            "`pip install 'fedretina[transformers]'`, or give --weights a file that "
            f"`fedretina fetch weights {model} --out FILE` wrote on another machine."
        ) from None
    return transformers


def read_transformers_folder(folder: Path, model: str, architecture: str) -> State:
    """The weights under timm's names, with the classifier if the folder has one."""
    original = _load(folder, model)
    state = with_timm_keys(original.state_dict())
    # Settings such as where a block strides change no weight's name or shape.
    if not _agree(original, architecture, state):
        raise WeightsError(
            f"The network that {folder / 'config.json'} describes is not a standard "
            f"{architecture}. Name its architecture with --model."
        )
    return state


def _load(folder: Path, model: str) -> Any:
    transformers = require_transformers(model)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        loaded, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # Each of the folder's files fails in a way of its own.
        reason = str(error).partition("\n")[0]
        raise WeightsError(f"Transformers cannot load the model in {folder}: {reason}") from error
    # Transformers fills what is missing with random numbers.
    missing = sorted(report["missing_keys"])
    if in_backbone := [key for key in missing if not key.startswith("classifier.")]:
        raise WeightsError(f"{folder} lacks {len(in_backbone)} tensors ({examples(in_backbone)}).")
    if missing:
        loaded.classifier = torch.nn.Identity()
    return loaded.float().eval()


def _agree(original: Any, architecture: str, state: State) -> bool:
    twin: Any = timm.create_model(architecture, num_classes=0).eval()
    wanted = twin.state_dict()
    if any(key not in state or state[key].shape != wanted[key].shape for key in wanted):
        return False
    twin.load_state_dict({key: state[key] for key in wanted})
    probe = torch.randn(1, *twin.pretrained_cfg["input_size"], generator=torch.Generator())
    with torch.inference_mode():
        expected = original.base_model(probe).pooler_output.flatten(1)
        return bool((twin(probe) - expected).norm() <= 1e-3 * expected.norm())
