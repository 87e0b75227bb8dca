"""What the processes of one run must agree on. An xdist worker is told; others work it out."""

import os
from pathlib import Path
from typing import TypedDict

import pytest

from pytest_tvm.plugin.declare import names_models

_RUN_ID = pytest.StashKey[str]()


class SharedFacts(TypedDict):
    run_id: str
    #: False for a worker that must send its reproducers to the controller.
    shares_disk: bool
    #: The label of each local source, so that ids do not depend on a worker's folder.
    labels: dict[str, str]
    #: The baseline's bytes, for a worker that cannot read the file.
    baseline: bytes | None


def facts_of(config: pytest.Config) -> SharedFacts:
    told: SharedFacts | None = getattr(config, "workerinput", {}).get("tvm")
    return told or facts_for(config, shares_disk=True)


def facts_for(config: pytest.Config, *, shares_disk: bool) -> SharedFacts:
    run_id = config.stash.setdefault(_RUN_ID, os.urandom(8).hex())
    labels = {}
    if names_models(config):
        from pytest_tvm.zoo.labels import label_sources

        sources, start = model_sources(config)
        labels = label_sources(sources, start, anchor_of(config))
    baseline = path_option(config, "tvm_baseline")
    return SharedFacts(
        run_id=run_id if shares_disk else os.urandom(8).hex(),
        shares_disk=shares_disk,
        labels=labels,
        baseline=baseline.read_bytes() if baseline and baseline.is_file() else None,
    )


def anchor_of(config: pytest.Config) -> Path:
    """What ids and ini paths start from. pytest's rootdir would move with the arguments."""
    return config.inipath.parent if config.inipath else config.invocation_params.dir


def model_sources(config: pytest.Config) -> tuple[list[str], Path]:
    """The sources, and the folder that relative ones start from."""
    if given := config.getoption("tvm_models"):
        return [source for source in given if source], config.invocation_params.dir
    return list(config.getini("tvm_models") or ()), anchor_of(config)


def located_option(config: pytest.Config, key: str) -> tuple[str, Path] | None:
    """Its text, and the folder that a path starts from. An empty option turns the ini's off."""
    given, start = config.getoption(key), config.invocation_params.dir
    if given is None:
        given, start = config.getini(key), anchor_of(config)
    return (given, start) if given else None


def path_option(config: pytest.Config, key: str) -> Path | None:
    located = located_option(config, key)
    return located and located[1] / Path(located[0]).expanduser()
