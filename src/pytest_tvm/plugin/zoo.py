"""--tvm-models: the zoo's cases join pytest's collection."""

import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.loading import is_model_name
from pytest_tvm.plugin.fixtures import TvmCase
from pytest_tvm.plugin.harness import Harness, harness_of
from pytest_tvm.plugin.selection import PLANNED
from pytest_tvm.plugin.shared_facts import model_sources
from pytest_tvm.plugin.startup import runs_cases
from pytest_tvm.zoo.archives import is_archive_name
from pytest_tvm.zoo.plan import Model, refuse_unusable

Planned = list[tuple[Model, list[Case]]]


class ModelNode(pytest.Collector):
    def __init__(self, *, model: Model, cases: list[Case], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._model = model
        self._cases = cases

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._cases:
            yield CaseItem.from_parent(self, name=case.name, model=self._model, case=case)


class CaseItem(pytest.Item):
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
        return self.path, 0, f"{self.path.name} [{details}]"


class ZooCollection:
    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._planned: Planned = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config, harness = session.config, self._harness
        # pytest cannot resolve these itself: they may lie in an archive, or hold brackets.
        selectors = [arg for arg in config.args if _is_selector(arg)]
        if config.args and not selectors and all("::" in arg for arg in config.args):
            return  # only Python tests were named
        config.args[:] = [arg for arg in config.args if arg not in selectors]
        try:
            self._planned = _select(self._plan(config), selectors, config)
            if runs_cases(config):
                cases = [case for _, cases in self._planned for case in cases if not case.settled]
                for toolchain in dict.fromkeys(case.toolchain for case in cases):
                    harness.engine.why_unavailable(toolchain)  # refuses a mistyped one at once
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
        if options.baseline:
            ids = {model.file.label: [case.id for case in cases] for model, cases in planned}
            harness.tell_recorder(roots=zoo.roots, planned=ids)
        return planned


def _is_selector(argument: str) -> bool:
    path = argument.partition("::")[0]
    return (is_model_name(Path(path).name) or is_archive_name(Path(path).name)) and not Path(
        path
    ).is_dir()


def _select(planned: Planned, selectors: list[str], config: pytest.Config) -> Planned:
    chosen: set[str] = set()
    for selector in selectors:
        text, _, name = selector.partition("::")
        path = Path(os.path.normpath(config.invocation_params.dir / text))
        ids = [
            case.id
            for model, cases in planned
            if text.removeprefix("./") == model.file.label
            or path == model.file.path
            or (config.rootpath / model.file.label).is_relative_to(path)
            for case in cases
            if name in ("", case.name)
        ]
        if not ids:
            known = (case.id for _, cases in planned for case in cases)
            raise UsageError(f"No case is called {selector!r}.{suggest(selector, known)}")
        chosen.update(ids)
    kept = [(m, [c for c in cases if c.id in chosen or not selectors]) for m, cases in planned]
    return [(model, cases) for model, cases in kept if cases]
