"""The process that hears of every test: xdist's controller, or else the only one.

This is registered in every run, so it imports the rest only once there is something to record.
"""

from typing import TYPE_CHECKING, Any

import pytest

from pytest_tvm.plugin.declare import adds_cases
from pytest_tvm.plugin.shared_facts import facts_for

if TYPE_CHECKING:
    from pytest_tvm.plugin.recorder import Recorder

_xdist_hook = pytest.hookimpl(optionalhook=True)


class Controller:
    """Hands the recorder whatever pytest and the xdist workers report of TVM tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ended: set[str] = set()
        self._tvm_tests: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        has_crashed = report.when not in ("setup", "call", "teardown")  # xdist made this report
        if has_crashed or report.when == "teardown":
            self._ended.add(report.nodeid)
        if hasattr(report, "tvm"):
            self._tvm_tests.add(report.nodeid)
            self._recorder().take(report)
        elif has_crashed and (report.nodeid in self._tvm_tests or self._is_zoo_case(report)):
            self._recorder().take_crash(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.pluginmanager.hasplugin("tvm-recorder"):
            # xdist's controller holds no items. Elsewhere, a test may be collected twice.
            total = len({item.nodeid for item in session.items}) or session.testscollected
            recorder = self._recorder()
            recorder.take_summary({"cut_short": len(self._ended) + recorder.left_out < total})

    @_xdist_hook
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tvm"] = facts_for(self._config, shares_disk=_shares_disk(node))

    @_xdist_hook
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        if config.getoption("dist") != "load" or not adds_cases(config):
            return None
        from pytest_tvm.plugin.scheduler import OpsetsTogether

        return OpsetsTogether(config, log)

    @_xdist_hook
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if ids and adds_cases(self._config) and not self._config.option.setuponly:
            self._recorder().reserve()

    @_xdist_hook
    def pytest_testnodedown(self, node: Any) -> None:
        if summary := getattr(node, "workeroutput", {}).get("tvm"):
            if summary.get("error") and not _shares_disk(node):
                summary["error"] += (
                    "\nThat is on a remote worker, which reads models in its own folder. "
                    "Name that folder with --tx=…//chdir=FOLDER."
                )
            self._recorder().take_summary(summary)

    def _is_zoo_case(self, report: pytest.TestReport) -> bool:
        """Its check runs during setup, so a crash may come before any report."""
        if not adds_cases(self._config):
            return False
        from pytest_tvm.core.generated import is_generated
        from pytest_tvm.zoo.sources import is_source_name

        return is_generated(report.nodeid) or is_source_name(report.nodeid.partition("::")[0])

    def _recorder(self) -> "Recorder":
        from pytest_tvm.plugin.recorder import recorder_of

        return recorder_of(self._config)


def _shares_disk(node: Any) -> bool:
    spec = node.gateway.spec
    return bool(spec.popen and not spec.chdir and not spec.via)
