"""The xdist controller's side. It is registered whenever xdist is, so it imports lazily."""

import re
from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvm.plugin.briefing import briefing_for
from pytest_tvm.plugin.declare import names_models

if TYPE_CHECKING:
    from pytest_tvm.plugin.recorder import Recorder


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        shares_disk = bool(spec.popen and not spec.chdir and not spec.via)
        node.workerinput["tvm"] = briefing_for(self._config, shares_disk=shares_disk)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if config.getoption("dist") != "load" or not names_models(config):
            return None
        from xdist.scheduler import LoadScopeScheduling

        class OpsetsTogether(LoadScopeScheduling):  # type: ignore[misc]
            """Cases that differ only in opset go to one worker, where they share a build."""

            def _split_scope(self, nodeid: str) -> str:
                return re.sub(r"::opset\d+-", "::", nodeid)

        return OpsetsTogether(config, log)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "tvm") and not hasattr(self._config, "workerinput"):
            self._recorder().take(report)

    def pytest_testnodedown(self, node: Any) -> None:
        if summary := getattr(node, "workeroutput", {}).get("tvm"):
            self._recorder().take_summary(summary)

    def _recorder(self) -> "Recorder":
        from pytest_tvm.plugin.recorder import recorder_of

        return recorder_of(self._config)
