from pathlib import Path

import pytest
from rpc_servers import Servers

from pytest_tvm.isolation.client import Worker


@pytest.fixture(scope="package")
def worker():
    """One that gives up on a device after three seconds."""
    worker = Worker(Path(__file__).parents[1], threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_TVM_DEVICE_WAIT", "3")
        worker.start()
    yield worker
    worker.close()


@pytest.fixture(scope="package")
def _servers(tmp_path_factory):
    servers = Servers(tmp_path_factory.mktemp("servers"))
    yield servers
    servers.close()


@pytest.fixture
def servers(_servers):
    yield _servers
    _servers.kill_all()
