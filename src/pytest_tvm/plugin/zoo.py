"""--tvm-models and --tvm-generate: their cases join pytest's collection."""

import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.plugin.arguments import is_selector, narrowed
from pytest_tvm.plugin.declare import names_models
from pytest_tvm.plugin.generated import UNDRAWN, GeneratedItem, Graphs
from pytest_tvm.plugin.harness import Harness
from pytest_tvm.plugin.items import CaseItem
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


class ZooCollection:
    """Plans the zoo and the generated graphs, and adds them to the session."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._planned: Planned = []
        self._graphs: Graphs | None = None
        self._generated: list[tuple[int, Case]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config, harness = session.config, self._harness
        # pytest cannot resolve these itself: they may lie in an archive, or hold brackets.
        selectors = [arg for arg in config.args if is_selector(arg) or is_generated(arg)]
        if config.args and not selectors and all("::" in arg for arg in config.args):
            return  # only Python tests were named
        config.args[:] = [arg for arg in config.args if arg not in selectors]
        try:
            self._select(config, selectors)
            if runs_cases(config):
                cases = [case for _, cases in self._planned for case in cases if not case.settled]
                if self._graphs:
                    self._graphs.refuse_unusable_operators()
                    cases += self._graphs.templates
                harness.find_rival()
                for toolchain in dict.fromkeys(case.toolchain for case in cases):
                    harness.engine.why_unavailable(toolchain)  # refuses a mistyped one at once
                if not hasattr(config, "workerinput"):  # the controller does it for its workers
                    harness.out.reserve()
        except UsageError as error:
            if not hasattr(config, "workerinput"):
                raise pytest.UsageError(str(error)) from None
            # The controller says it once for all workers.
            self._planned, self._generated, config.args[:] = [], [], []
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
            report.result += [
                GeneratedItem.from_parent(
                    collector,
                    name=case.id,
                    nodeid=case.id,
                    case=case,
                    graphs=self._graphs,
                    number=number,
                )
                for number, case in self._generated
            ]
        return report

    def _select(self, config: pytest.Config, selectors: list[str]) -> None:
        """Once an argument names a case or a model, the rest is not asked for."""
        options = self._harness.options
        of_graphs = list(filter(is_generated, selectors))
        of_models = [each for each in selectors if not is_generated(each)]
        if of_graphs and not options.generate:
            raise UsageError(f"{of_graphs[0]} is a generated graph, so it needs --tvm-generate=N.")
        if not names_models(config):
            if of_models:
                raise UsageError(f"{of_models[0]} names a model, so it needs --tvm-models.")
            for layer in options.command_line:
                refuse_unusable(layer, [UNDRAWN])
        elif of_models or not of_graphs:
            self._planned = narrowed(self._plan(config), of_models, config)
        if options.generate and (of_graphs or not of_models):
            self._graphs = Graphs(self._harness)
            config.pluginmanager.register(self._graphs, "tvm-generated")
            others = sum(len(cases) for _, cases in self._planned)
            self._generated = self._graphs.plan(of_graphs, others)

    def _plan(self, config: pytest.Config) -> Planned:
        harness, options = self._harness, self._harness.options
        sources, start = model_sources(config)
        zoo = harness.catalog.find(
            sources, harness.facts["labels"], start, harness.engine.read_model
        )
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
    listings, models = {}, {model.file.label: model for model, _ in planned}
    for model, cases in planned:
        listing = listings[model.file.label] = Listing([case.name for case in cases])
        if model.signature:
            listing.opset = model.signature.opset
            listing.inputs = {name: str(each) for name, each in model.signature.inputs.items()}
    for label in baseline.needs_digests(listings):
        listings[label].sha256 = models[label].digest()
    return listings
