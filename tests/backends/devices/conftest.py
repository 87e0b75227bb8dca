import pytest
from rpc_servers import Servers


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    servers = Servers(tmp_path_factory.mktemp("servers"))
    yield servers
    servers.close()


@pytest.fixture
def servers(_servers):
    yield _servers
    _servers.kill_all()
