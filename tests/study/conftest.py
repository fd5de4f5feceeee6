import pytest

from fedretina.synthetic.fundus_folder import write_fundus_folder
from secure.conftest import tiny  # noqa: F401


@pytest.fixture(scope="session")
def hospitals(fundus_sites, tmp_path_factory):
    """Three folders of synthetic photographs, each with both classes."""
    hill = tmp_path_factory.mktemp("third") / "hill"
    write_fundus_folder(hill, 12, seed=1, first_patient=400, referable_share=0.5)
    return [*fundus_sites[:2], hill]
