import pytest

from consortium import Consortium


@pytest.fixture
def clinics(tmp_path, oct_sites, tiny):
    """Makes a federation of the three clinics, with these policies."""
    data = {folder.name: folder for folder in oct_sites}
    return lambda policies=None, model=tiny, **policy: Consortium(
        tmp_path, data, policies, model, **policy
    )
