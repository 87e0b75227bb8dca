"""This process's worker. It starts before the rest of the plugin loads, so both import at once."""

import pytest

from pytest_tvm.isolation.client import Worker
from pytest_tvm.isolation.machine import cores_each
from pytest_tvm.plugin.options import read_options, usage_errors

WORKER = pytest.StashKey[Worker]()


def worker_of(config: pytest.Config) -> Worker:
    if WORKER not in config.stash:
        worker = Worker(config.invocation_params.dir, cores_each(process_count(config)))
        config.stash[WORKER] = worker
        config.add_cleanup(worker.close)
    return config.stash[WORKER]


def start_early(config: pytest.Config) -> None:
    with usage_errors():
        may_not_need_tvm = read_options(config).cache
    if runs_cases(config) and not may_not_need_tvm:
        worker_of(config).start()


def runs_cases(config: pytest.Config) -> bool:
    return not (config.option.collectonly or config.option.setuponly)


def process_count(config: pytest.Config) -> int:
    """How many xdist workers there are, or 1."""
    return int(getattr(config, "workerinput", {}).get("workercount", 1))
