from pathlib import Path

import pytest
from harness_kit import Project

from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import Worker


@pytest.fixture
def project(pytester, monkeypatch):
    """An empty project with a zoo folder, in which pytest runs through pytester."""
    # Or each run would rewrite the asserts of every installed plugin again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return Project(pytester)


@pytest.fixture(scope="session")
def checker():
    """One real worker for the tests below the plugin, so that TVM is imported once."""
    worker = Worker(Path(__file__).parent, threads=1)
    yield Checker(worker)
    worker.close()
