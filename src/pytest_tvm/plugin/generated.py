"""--tvm-generate: graphs that are planned by number, and drawn only when their turn comes."""

import os
import time
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from pytest_tvm.core.case import HUNTING, Case
from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.core.generated import PREFIX, graph_label
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.core.result import Status
from pytest_tvm.core.stock.lists import DRAWN
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.isolation.machine import usable_cores
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.plugin.harness import Harness
from pytest_tvm.plugin.items import CaseItem
from pytest_tvm.zoo.plan import MAX_CASES, Model, plan_cases, setting_in
from pytest_tvm.zoo.sources import ModelFile

#: Stands for a graph until it is drawn.
UNDRAWN = Model(ModelFile(PREFIX, Path(), ()), Signature(None, {}, ()), 0)
#: A graph takes about a second, and one that hangs must not take the whole hunt's time.
_SECONDS_FOR_A_GRAPH = 60.0
#: More than the engine checks ahead.
_KEPT_FOR_EACH_CORE = 8


@dataclass(frozen=True)
class _Drawn:
    model: Model
    #: What it gives to each of its cases.
    fields: dict[str, Any]
    #: The stock pass that it is shaped to set off.
    lead: str | None = None


class Graphs:
    """The generated graphs of one run. Only those that are near their turn are on disk."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._options = options = harness.options
        self._layers = [*options.ini, *options.command_line]
        self._wanted = _operators_called(options.generate_ops)
        self._drawn: dict[str, _Drawn] = {}
        self._deadline: float | None = None
        self._left_out = 0
        toolchain = Toolchain(tune_trials=options.tune_trials)
        base = {"toolchain": toolchain, "is_example": True, "wants": HUNTING}
        #: The cases that each graph has. Whether it has symbolic dims is not known yet.
        self.templates = [
            replace(case, name=case.name.replace("-static", "", 1))
            for case in map(self._with_limit, plan_cases(UNDRAWN, self._layers, base))
        ]

    def plan(self, selectors: list[str], other_cases: int) -> list[tuple[int, Case]]:
        """Each case with its graph's number. `selectors` are ids, with or without their end."""
        graphs, seed = self._options.generate, self.templates[0].seed
        total = graphs * len(self.templates) + other_cases
        if total > MAX_CASES:
            raise UsageError(
                f"--tvm-generate={graphs} brings this run to {total:,} cases, and the limit is "
                f"{MAX_CASES:,}. Opsets, targets, pipelines and rewrites multiply: ask for fewer."
            )
        ids = {
            (label, case.name): (number, case)
            for number in range(graphs)
            for label in [graph_label(seed, number)]
            for case in self.templates
        }
        if selectors:
            ids = {key: ids[key] for each in selectors for key in self._selected(each, ids)}
        return [(number, replace(case, label=key[0])) for key, (number, case) in ids.items()]

    def refuse_unusable_operators(self) -> None:
        converted = self._converted if self._wanted else ()
        if missing := [name for name in self._wanted if name not in converted]:
            raise UsageError(
                f"--tvm-generate-ops: TVM {self._harness.engine.environment['tvm']} does not "
                f"convert {', '.join(missing)}, so no graph could pass. Leave that out."
            )
        for name in self._wanted:
            from pytest_tvm.generating import generate
            from pytest_tvm.generating.graphs import UndrawableError

            try:
                generate(self.templates[0].seed, 0, converted, [name])
            except (UndrawableError, UsageError):
                raise UsageError(
                    f"--tvm-generate-ops: pytest-tvm cannot draw a graph with {name}. "
                    "Write such a model by hand, and give it to --tvm-models."
                ) from None

    def draw(self, number: int, case: Case) -> tuple[Model, Case]:
        if case.label not in self._drawn:
            self._discard(keep=_KEPT_FOR_EACH_CORE * usable_cores())
            with self._harness.stopping_on_bad_usage():
                self._drawn[case.label] = self._draw(number, case, self._converted)
        drawn = self._drawn[case.label] = self._drawn.pop(case.label)  # the last used last
        toolchain = case.toolchain.drawing(case.seed, case.id, drawn.lead)
        return drawn.model, replace(case, toolchain=toolchain, **drawn.fields)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Once the time is up, the other graphs pass by without a report."""
        seconds = self._options.generate_seconds
        if seconds is None or not isinstance(item, GeneratedItem):
            return None
        if self._deadline is None:
            self._deadline = time.monotonic() + seconds
        elif time.monotonic() > self._deadline:
            self._left_out += 1
            return True
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._discard(keep=0)
            self._harness.tell_recorder(left_out=self._left_out)

    def _with_limit(self, case: Case) -> Case:
        if case.toolchain.steps.tunes or setting_in(self._layers, "timeout"):
            return case
        return replace(case, limits=replace(case.limits, seconds=_SECONDS_FOR_A_GRAPH))

    @cached_property
    def _converted(self) -> frozenset[str]:
        return self._harness.engine.converted_operators(frozenset(self._wanted))

    def _draw(self, number: int, case: Case, operators: frozenset[str]) -> _Drawn:
        from pytest_tvm import generating  # a collection does not need it
        from pytest_tvm.models.graph import operators_of

        path = self._harness.out.scratch / f"generated-{os.getpid()}" / f"{number}.onnx"
        file = ModelFile(case.label, path, ())
        is_for_passes = any(each.toolchain.pipeline == DRAWN for each in self.templates)
        generate = generating.generate_for_passes if is_for_passes else generating.generate
        try:
            drawn = generate(case.seed, number, operators, self._wanted)
        except UsageError:
            raise
        except Exception:
            problem = f"pytest-tvm could not draw this graph:\n{traceback.format_exc(-4)}"
            return _Drawn(Model(file, None, 0), {"settled": (Status.PLUGIN_ERROR, problem)})
        data, signature = drawn.model.SerializeToString(), signature_of(drawn.model)
        write_atomically(path, data)
        may_be_dynamic = "dynamic" in setting_in(self._layers, "shape_modes", ["dynamic"])
        fields = {
            "path": path,
            "feeds": drawn.feeds,
            "shape_mode": "dynamic" if signature.is_symbolic and may_be_dynamic else "static",
            "operators": operators_of(drawn.model),
        }
        return _Drawn(Model(file, signature, len(data)), fields, drawn.lead)

    def _discard(self, keep: int) -> None:
        while len(self._drawn) > keep:
            self._drawn.pop(next(iter(self._drawn))).model.file.path.unlink(missing_ok=True)

    def _selected(self, selector: str, ids: dict[tuple[str, str], Any]) -> list[tuple[str, str]]:
        graph, _, name = selector.removeprefix(PREFIX).partition("::")
        keys = [(PREFIX + graph, case.name) for case in self.templates if name in ("", case.name)]
        if not keys or keys[0] not in ids:
            first, last = ("::".join(key) for key in (min(ids), max(ids)))
            raise UsageError(
                f"No case is called {selector!r}. With this --tvm-seed and --tvm-generate, "
                f"they run from {first} to {last}."
            )
        return keys


class GeneratedItem(CaseItem):
    """One case of a generated graph. Its parent is the session: a collector each would be slow."""

    def __init__(self, *, graphs: Graphs, number: int, **kwargs: Any) -> None:
        super().__init__(model=UNDRAWN, **kwargs)
        self._graphs = graphs
        self._number = number

    def subject(self) -> tuple[Model, Case]:
        return self._graphs.draw(self._number, self._case)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / "generated", 0, self.name


def _operators_called(names: tuple[str, ...]) -> list[str]:
    """As ONNX spells them, and sorted, so that the way of typing them decides no graph."""
    if not names:
        return []
    import onnx.defs

    from pytest_tvm.generating.drawing import contrib

    standard = (schema.name for schema in onnx.defs.get_all_schemas())
    known = {name.lower(): name for name in (*standard, *contrib.DRAWERS)}
    for name in names:
        if name.lower() not in known:
            hint = suggest(name, known.values())
            raise UsageError(f"--tvm-generate-ops: no operator {name!r} can be drawn.{hint}")
    return sorted({known[name.lower()] for name in names})
