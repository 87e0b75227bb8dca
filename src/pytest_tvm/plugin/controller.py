"""The xdist controller's side. It is registered whenever xdist is, so it imports lazily."""

from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvm.plugin.declare import names_models
from pytest_tvm.plugin.shared_facts import facts_for

if TYPE_CHECKING:
    from pytest_tvm.plugin.recorder import Recorder


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tvm"] = facts_for(self._config, shares_disk=_shares_disk(node))

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if config.getoption("dist") != "load" or not names_models(config):
            return None
        from pytest_tvm.plugin.scheduler import OpsetsTogether

        return OpsetsTogether(config, log)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "tvm") and not hasattr(self._config, "workerinput"):
            self._recorder().take(report)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if ids and names_models(self._config) and not self._config.option.setuponly:
            self._recorder().begin()  # a remote worker clears only its own folder

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and names_models(self._config):  # the case that it was running has no result
            self._recorder().take_summary({"lost_worker": True})
        if summary := getattr(node, "workeroutput", {}).get("tvm"):
            if summary.get("error") and not _shares_disk(node):
                summary["error"] += (
                    "\nThat is on a remote worker, which reads models in its own folder. "
                    "Name that folder with --tx=…//chdir=FOLDER."
                )
            self._recorder().take_summary(summary)

    def _recorder(self) -> "Recorder":
        from pytest_tvm.plugin.recorder import recorder_of

        return recorder_of(self._config)


def _shares_disk(node: Any) -> bool:
    spec = node.gateway.spec
    return bool(spec.popen and not spec.chdir and not spec.via)
