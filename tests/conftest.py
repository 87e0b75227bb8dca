import gc
import importlib.metadata
import math
import os
import pkgutil
import shutil
import sys
from types import SimpleNamespace

import pytest
from harness_kit import IN_WORKERS, Borrowed, Lab, Project, SharedWorker

import pytest_tvm


@pytest.fixture(scope="session", autouse=True)
def loaded_modules():
    """pytester unloads what an in-process run has imported, and extensions cannot load twice.

    It is a fixture because a run of the bundled zoo reads this file too, without the test extra.
    """
    for module in pkgutil.walk_packages(pytest_tvm.__path__, "pytest_tvm."):
        if not module.name.startswith(IN_WORKERS):
            importlib.import_module(module.name)
    importlib.import_module("numpy.random")
    for name in ("jinja2", "tomlkit", "charset_normalizer"):
        importlib.import_module(name)
    gc.freeze()  # or each collection would walk through all of that


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    """One real host for most tests, since importing TVM takes longer than they do."""
    imports = ["warm_host"]
    if sys.platform == "linux" and shutil.which("ld") and os.environ.get("KEPT_KERNELS") != "none":
        base = tmp_path_factory.getbasetemp()
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
        folder.mkdir(exist_ok=True)
        os.environ["KEPT_KERNELS"] = str(folder)
        imports.append("kept_kernels")
    worker = SharedWorker(imports)
    yield worker
    worker.close()


@pytest.fixture
def adapt_borrows_the_worker(monkeypatch, worker):
    """As it does in a `project`."""
    monkeypatch.setattr("pytest_tvm.adapt.command.Worker", lambda *_: Borrowed(worker))


@pytest.fixture(scope="session")
def installed_plugins():
    """Each run of pytest would read the metadata of every installed package again."""
    return [
        SimpleNamespace(entry_points=points, metadata=each.metadata, version=each.version, files=[])
        for each in importlib.metadata.distributions()
        if (points := each.entry_points.select(group="pytest11"))
        and ("pytest" in each.name or each.name == "hypothesis")
    ]


@pytest.fixture
def project(pytester, monkeypatch, worker, installed_plugins):
    """An empty project with a zoo folder, in which pytest runs through pytester."""
    # Or each subprocess would rewrite the asserts of every installed plugin again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # With either of these set, pytest does not cut its summary's lines to the terminal's width.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("BUILD_NUMBER", raising=False)
    # Both cores are busy with tests, so a second worker would only cost time.
    monkeypatch.setattr("pytest_tvm.isolation.pool.SECONDS_BEFORE_SPARES", math.inf)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: installed_plugins)
    project = Project(pytester, worker)
    monkeypatch.setattr("pytest_tvm.adapt.command.Worker", lambda *_: Borrowed(project.worker))
    return project


@pytest.fixture
def lab(worker, tmp_path):
    return Lab(worker, tmp_path)
