"""tvm_case and tvm_check: TVM cases in users' own tests."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from pytest_tvm.core.case import Case, Values
from pytest_tvm.core.errors import InvalidModelError, UsageError
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.core.result import Result
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import Sample
from pytest_tvm.plugin.endings import Seen
from pytest_tvm.plugin.folders import spare_models
from pytest_tvm.plugin.harness import Harness
from pytest_tvm.plugin.hooks import GivenInputs, with_inputs
from pytest_tvm.plugin.shared_facts import anchor_of, model_sources
from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.labels import label_sources
from pytest_tvm.zoo.plan import Model, plan_cases, read_model, refuse_too_many, refuse_unusable
from pytest_tvm.zoo.settings import Layer, to_settings
from pytest_tvm.zoo.sources import ModelFile

if TYPE_CHECKING:
    from pytest_tvm.models.loading import ModelLike


@dataclass(frozen=True)
class TvmRun:
    """One set of inputs that ran. Each field holds arrays by name."""

    inputs: dict[str, Any]
    expected: dict[str, Any]
    #: TVM's outputs. Empty if it gave none.
    actual: dict[str, Any]


class TvmResult:
    """What one case gave. A TVM fault is a status here, not an exception.

    It fails the test all the same, unless that reads `status`, `findings`, `actual` or `runs`.
    """

    def __init__(
        self, harness: Harness, case: Case, result: Result, runs: Sequence[tuple[Sample, Values]]
    ) -> None:
        run = runs[0] if runs else None
        # With the inputs that ran, since a hook may have given them.
        self._case = replace(case, feeds=(run[0].feed,)) if run else case
        self._harness = harness
        self._result = result
        self._runs = runs
        self.message: str = result.message
        self.notes: list[str] = list(result.notes)
        #: The reproducer's folder, if the case has one.
        self.reproducer: Path | None = (
            harness.out.path / result.reproducer if result.reproducer else None
        )
        #: Arrays by name, for the failing set of inputs or else the first. Empty if there are none.
        self.inputs: dict[str, Any] = dict(run[0].feed) if run else {}
        self.expected: dict[str, Any] = dict(run[0].expected) if run else {}

    @cached_property
    def status(self) -> str:
        """One of the statuses, such as "passed" or "mismatch"."""
        return self._read().status.value

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """Every fault, as in report.json."""
        return list(msgspec.to_builtins(self._read().findings))

    @property
    def actual(self) -> dict[str, Any]:
        """TVM's outputs for `inputs`."""
        return self.runs[0].actual if self.runs else {}

    @property
    def runs(self) -> list[TvmRun]:
        """Every set of inputs that ran. A failing one comes first."""
        self._read()
        if any(actual for _, actual in self._runs):
            samples = [sample for sample, _ in self._runs]
            self._harness.show_outputs(Seen(self._case, self._result, samples))
        return self._public_runs

    @cached_property
    def _public_runs(self) -> list[TvmRun]:
        return [TvmRun(dict(s.feed), dict(s.expected), dict(actual)) for s, actual in self._runs]

    @cached_property
    def ir(self) -> dict[str, str]:
        """The Relax module as text, under "imported" and "after_pipeline", as far as TVM came."""
        return self._harness.engine.relax_text(self._case)

    def assert_ok(self) -> None:
        """Fail, xfail or skip the test, as a zoo case with this result would."""
        __tracebackhide__ = True
        if self._result.status.is_skip and _is_in_hypothesis():
            sys.modules["hypothesis"].reject()  # a skip would end all the examples
        self._harness.enforce(self._read())

    def _read(self) -> Result:
        """From here on, what becomes of a failure is up to the test."""
        self._harness.mark_read(self._result)
        return self._result

    def __repr__(self) -> str:
        return f"<TvmResult {self._result.status}{': ' if self.message else ''}{self.message}>"


class TvmCase:
    """One model in one configuration."""

    def __init__(self, harness: Harness, model: Model, case: Case) -> None:
        self._harness = harness
        self._model = model
        self._case = case
        #: The model's path, as in the id.
        self.model: str = case.label
        self.path: Path = model.file.path
        self.opset: int | None = case.opset or (model.signature.opset if model.signature else None)
        self.shape_mode: str = case.shape_mode
        self.target: str = case.toolchain.target
        self.pipeline: str = case.toolchain.pipeline
        self.rewrite: str = case.rewrite

    def run(self, inputs: GivenInputs = None) -> TvmResult:
        """Check the case in the worker process. Inputs that are left out are generated."""
        result = self._run(inputs, self._harness.item.nodeid)
        if result._result.status.is_red:
            self._harness.enforce_unless_read(result._result)
        return result

    def _run(self, inputs: GivenInputs, stem: str) -> TvmResult:
        __tracebackhide__ = True
        harness, case = self._harness, with_inputs(self._model, self._case, inputs)
        if _is_in_hypothesis():
            case = replace(case, is_example=True)
        checked = harness.check(self._model, case, self, keep_runs=True)
        # Each example replaces the last, and Hypothesis ends on the simplest failure.
        result = harness.conclude(checked, stem if case.is_example else harness.unused_id(stem))
        return TvmResult(harness, case, result, checked.verdict.runs)

    def __repr__(self) -> str:
        return f"<TvmCase {self._case.id}>"


class TvmCheck:
    """The type of the tvm_check fixture."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness

    def __call__(
        self, model: "ModelLike", inputs: GivenInputs = None, **settings: Any
    ) -> TvmResult:
        """Run each case of a ModelProto, a path or ONNX text, and fail as a zoo case would.

        `settings` are those of tvm-zoo.toml, such as ``opsets=[13, 21]``. Returns the result of
        the first case that was not skipped.
        """
        __tracebackhide__ = True
        harness, item = self._harness, self._harness.item
        try:
            planned = self._plan(model, [*_marker_layers(item), _layer(settings, "tvm_check")])
        except (UsageError, InvalidModelError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        results = [
            TvmCase(harness, found, case)._run(inputs, f"{item.nodeid}::{case.name}")
            for found, cases in planned
            for case in cases
        ]
        decided = [each for each in results if not each._result.status.is_skip] or results
        # A known failure ends the test too, so it must not come before a new one.
        for each in sorted(decided, key=lambda each: each._result.baseline == "known"):
            each.assert_ok()
        return decided[0]

    def _plan(self, model: "ModelLike", layers: list[Layer]) -> list[tuple[Model, list[Case]]]:
        from pytest_tvm.models.loading import as_path, as_proto

        harness, options = self._harness, self._harness.options
        above, base = (
            [*options.command_line, *layers],
            {"toolchain": Toolchain(tune_trials=options.tune_trials)},
        )
        if path := as_path(model):
            if not path.exists():
                raise UsageError(f"tvm_check: {path.absolute()} does not exist.")
            source, config = str(path.absolute()), harness.config
            labels = label_sources([source], Path.cwd(), anchor_of(config))
            catalog = Catalog(harness.out.scratch)  # a new one: the test may just have saved it
            zoo = catalog.find([source], labels, Path.cwd())
            spare_models(config, zoo.models)
            refuse_unusable(layers[-1], zoo.models)
            return catalog.plan(zoo, options.ini, above, base)
        data = as_proto(model).SerializeToString()
        path = harness.out.scratch / "models" / hashlib.sha256(data).hexdigest() / "model.onnx"
        if not path.exists():
            write_atomically(path, data)
        # Another xdist worker may write the same bytes there, which is no change.
        found = replace(read_model(ModelFile(harness.item.nodeid, path, ())), stamps=())
        refuse_unusable(layers[-1], [found])
        refuse_too_many([(found, [*options.ini, *above])])
        return [(found, plan_cases(found, [*options.ini, *above], base))]


def parametrize(metafunc: pytest.Metafunc, harness: Harness) -> None:
    node, config, options = metafunc.definition, metafunc.config, harness.options
    try:
        layers = _marker_layers(node)
        if named := _marker_models(node):
            start = _start_for(named, node.path.parent, anchor_of(config))
            sources, labels = named, label_sources(named, start, anchor_of(config))
        else:
            (sources, start), labels = model_sources(config), harness.facts["labels"]
        zoo = harness.catalog.find(sources, labels, start)
        for layer in layers:
            refuse_unusable(layer, zoo.models)
        above = [*options.command_line, *layers]
        planned = harness.catalog.plan(
            zoo, options.ini, above, {"toolchain": Toolchain(tune_trials=options.tune_trials)}
        )
    except UsageError as error:
        raise pytest.Collector.CollectError(f"{node.nodeid}: {error}") from None
    cases = [
        pytest.param((model, case), id=f"{case.label}-{case.name}")
        for model, cases in planned
        for case in cases
    ]
    reason = "tvm_case needs models: use @pytest.mark.tvm(models=…) or --tvm-models"
    nothing = [pytest.param(None, id="no-models", marks=pytest.mark.skip(reason=reason))]
    metafunc.parametrize("tvm_case", cases or nothing, indirect=True)


def bind_case(request: pytest.FixtureRequest, harness: Harness) -> TvmCase:
    return TvmCase(harness, *request.param)


def _is_in_hypothesis() -> bool:
    hypothesis = sys.modules.get("hypothesis")
    return bool(hypothesis and hypothesis.currently_in_test_context())


def _layer(settings: Mapping[str, Any], origin: str) -> Layer:
    raw = {key.replace("_", "-"): value for key, value in settings.items()}
    return Layer(to_settings(raw, origin), origin)


def _marker_layers(node: pytest.Item) -> list[Layer]:
    """The module's marker first, the test's own last."""
    return [
        _layer({k: v for k, v in marker.kwargs.items() if k != "models"}, "@pytest.mark.tvm")
        for marker in node.iter_markers("tvm")
    ][::-1]


def _marker_models(node: pytest.Item) -> list[str]:
    for marker in node.iter_markers("tvm"):
        if models := marker.kwargs.get("models", marker.args):
            return list(map(str, models if isinstance(models, list | tuple) else [models]))
    return []


def _start_for(sources: list[str], beside_test: Path, anchor: Path) -> Path:
    """A marker's paths start at the project's root, or else beside the test file."""
    is_beside = any(not (anchor / s).exists() and (beside_test / s).exists() for s in sources)
    return beside_test if is_beside else anchor
