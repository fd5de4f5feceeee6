import pytest

from consortium import Consortium


@pytest.fixture
def clinics(tmp_path, oct_sites, resnet18):
    """Makes a federation of the three clinics, with these policies."""
    return lambda policies=None, **policy: Consortium(
        tmp_path, {folder.name: folder for folder in oct_sites}, policies, **policy
    )
