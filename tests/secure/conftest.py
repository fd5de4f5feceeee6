import pytest
import safetensors.torch
import timm
import torch

from consortium import Consortium


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a ResNet of 2 MB. Hashing and copying a real one is most of a short run."""
    path = tmp_path_factory.mktemp("tiny") / "weights.safetensors"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        body = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(body.state_dict(), path)
    return {"model": "test_resnet", "weights": path}


@pytest.fixture
def clinics(tmp_path, oct_sites, tiny):
    """Makes a federation of the three clinics, with these policies."""
    data = {folder.name: folder for folder in oct_sites}
    return lambda policies=None, model=tiny, **policy: Consortium(
        tmp_path, data, policies, model, **policy
    )
