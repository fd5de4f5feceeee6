import pytest

from fedretina.core.processes import free_port
from fedretina.settings.federation import Endpoint, OwnCertificate
from fedretina.settings.policy import Policy
from fedretina_client.deployment.folder import SiteFolder
from fedretina_server.deployment.folder import FederationFolder


@pytest.fixture
def coordinator(tmp_path):
    """Set up, and never started."""
    endpoint = Endpoint(host="127.0.0.1", port=free_port())
    return FederationFolder.create(tmp_path / "federation", endpoint, OwnCertificate())


@pytest.fixture
def make_site(coordinator, oct_sites, resnet18, tmp_path):
    def make(**policy):
        policy = Policy(**{"name": "west", "data": oct_sites[2]} | policy)
        return SiteFolder.create(tmp_path / policy.name, coordinator.kit(), policy)

    return make
