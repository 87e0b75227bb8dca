import importlib
import math
import pkgutil
from pathlib import Path

import pytest
from harness_kit import IN_WORKERS, Lab, Project

import pytest_tvm
from pytest_tvm.isolation.client import Worker


@pytest.fixture(scope="session", autouse=True)
def loaded_modules():
    """pytester unloads what an in-process run has imported, and extensions cannot load twice.

    It is a fixture because a run of the bundled zoo reads this file too, without the test extra.
    """
    for module in pkgutil.walk_packages(pytest_tvm.__path__, "pytest_tvm."):
        if not module.name.startswith(IN_WORKERS):
            importlib.import_module(module.name)
    importlib.import_module("numpy.random")
    importlib.import_module("jinja2")


@pytest.fixture(scope="session")
def worker():
    """One real host for most tests, since importing TVM takes longer than they do."""
    worker = Worker(Path(__file__).parent, threads=1)
    yield worker
    worker.close()


@pytest.fixture
def project(pytester, monkeypatch, worker):
    """An empty project with a zoo folder, in which pytest runs through pytester."""
    # Or each subprocess would rewrite the asserts of every installed plugin again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # With either of these set, pytest prints each failure whole a second time, in its summary.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("BUILD_NUMBER", raising=False)
    # Both cores are busy with tests, so a second worker would only cost time.
    monkeypatch.setattr("pytest_tvm.isolation.pool.SECONDS_BEFORE_SPARES", math.inf)
    return Project(pytester, worker)


@pytest.fixture
def lab(worker, tmp_path):
    return Lab(worker, tmp_path)
