"""--tvm-models: the zoo's cases join pytest's collection."""

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.loading import digest_of
from pytest_tvm.plugin.arguments import is_selector, narrowed
from pytest_tvm.plugin.fixtures import TvmCase
from pytest_tvm.plugin.harness import Harness, harness_of
from pytest_tvm.plugin.selection import PLANNED
from pytest_tvm.plugin.shared_facts import model_sources
from pytest_tvm.plugin.startup import runs_cases
from pytest_tvm.report.baseline import Baseline
from pytest_tvm.report.history import Listing
from pytest_tvm.zoo.plan import Model, Planned, refuse_unusable


class ModelNode(pytest.Collector):
    """One model of the zoo."""

    def __init__(self, *, model: Model, cases: list[Case], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._model = model
        self._cases = cases

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._cases:
            yield CaseItem.from_parent(self, name=case.name, model=self._model, case=case)


class CaseItem(pytest.Item):
    """One case of the zoo."""

    def __init__(self, *, model: Model, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stash[PLANNED] = model, case
        self._case = case
        self._verdict: Verdict | None = None
        self.add_marker(pytest.mark.tvm)

    def setup(self) -> None:
        """The check runs here, because only in setup can a broken model show as an error."""
        if self.config.option.setuponly:
            return
        harness, model = harness_of(self.config), self.stash[PLANNED][0]
        self._verdict = harness.check(model, self._case, TvmCase(harness, model, self._case))
        if self._verdict.status.is_error:
            self.runtest()

    def runtest(self) -> None:
        verdict, self._verdict = self._verdict, None
        assert verdict
        harness = harness_of(self.config)
        harness.enforce(
            harness.conclude(self.stash[PLANNED][0], self._case, verdict, self._case.id)
        )

    def reportinfo(self) -> tuple[Path, int, str]:
        details = self._case.name.replace("-", ", ").replace("opset", "opset ", 1)
        path = self.config.rootpath / self._case.label
        return path, 0, f"{path.name} [{details}]"


class ZooCollection:
    """Finds and plans the zoo, and adds its models to the session."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._planned: Planned = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config, harness = session.config, self._harness
        # pytest cannot resolve these itself: they may lie in an archive, or hold brackets.
        selectors = [arg for arg in config.args if is_selector(arg)]
        if config.args and not selectors and all("::" in arg for arg in config.args):
            return  # only Python tests were named
        config.args[:] = [arg for arg in config.args if arg not in selectors]
        try:
            self._planned = narrowed(self._plan(config), selectors, config)
            if runs_cases(config):
                cases = [case for _, cases in self._planned for case in cases if not case.settled]
                for toolchain in dict.fromkeys(case.toolchain for case in cases):
                    harness.engine.why_unavailable(toolchain)  # refuses a mistyped one at once
                if not hasattr(config, "workerinput"):  # the controller does it for its workers
                    harness.begin()
        except UsageError as error:
            if not hasattr(config, "workerinput"):
                raise pytest.UsageError(str(error)) from None
            self._planned, config.args[:] = [], []  # the controller says it once for all workers
            harness.tell_recorder(error=f"ERROR: {error}")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            for model, cases in self._planned:
                label = model.file.label
                path = collector.config.rootpath / label
                # --nf asks each item's path for its age, and a label need not be a real path.
                path = next(filter(os.path.exists, (path, model.file.path, *path.parents)))
                report.result.append(
                    ModelNode.from_parent(
                        collector, name=label, nodeid=label, path=path, model=model, cases=cases
                    )
                )
        return report

    def _plan(self, config: pytest.Config) -> Planned:
        harness, options = self._harness, self._harness.options
        sources, start = model_sources(config)
        zoo = harness.catalog.find(sources, harness.facts["labels"], start)
        if not zoo.models:
            raise UsageError("--tvm-models is empty. Name a folder, a model or an archive.")
        for layer in (*options.ini, *options.command_line):
            refuse_unusable(layer, zoo.models)
        base = {"explore": options.explore, "toolchain": Toolchain(tune_trials=options.tune_trials)}
        planned = harness.catalog.plan(zoo, options.ini, options.command_line, base)
        harness.tell_recorder(warnings=list(harness.catalog.warnings))
        if harness.baseline:
            listings = _listings(planned, harness.baseline)
            harness.baseline.follow(zoo.roots, listings)
            harness.tell_recorder(roots=zoo.roots, zoo=listings)
        return planned


def _listings(planned: Planned, baseline: Baseline) -> dict[str, Listing]:
    """The whole zoo, whichever of its cases are selected."""
    listings, paths = {}, {model.file.label: model.file.path for model, _ in planned}
    for model, cases in planned:
        listing = listings[model.file.label] = Listing([case.name for case in cases])
        if model.signature:
            listing.opset = model.signature.opset
            listing.inputs = {name: str(each) for name, each in model.signature.inputs.items()}
    for label in baseline.needs_digests(listings):
        with contextlib.suppress(InvalidModelError, OSError):  # its own case will say so
            listings[label].sha256 = digest_of(paths[label])
    return listings
