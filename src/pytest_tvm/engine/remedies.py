"""What makes the original model pass: frozen dims, onnxslim or another opset."""

import functools
import importlib.util
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import ConvertOpset, InlineFunctions, Job, Simplify
from pytest_tvm.core.result import Remedy, Status
from pytest_tvm.core.trial import Trial, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.engine.reduce.reducer import Progress
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.models.graph import opset_of

_OPSETS = (13, 17, 21)


class Remedies:
    """Tries each workaround on the whole model, for as long as the time lasts."""

    def __init__(self, checker: Checker, finding: Finding, scratch: Path, seconds: float) -> None:
        self._checker = checker
        self._finding = finding
        self._scratch = scratch
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        failing = replace(finding.trial.data.value, samples=[finding.sample])
        self._on_one_sample = replace(finding.trial, data=store(failing, scratch))

    def search(self, finding: Finding, progress: Progress) -> Finding:
        """The finding with those that were tried, whether they help or not."""
        found: list[Remedy] = []
        if finding.trial.toolchain.steps.tunes:
            return finding
        for remedies in (self._frozen(), self._inliner(), self._simplifier(), self._opsets()):
            progress(f"trying workarounds for {finding.trial.label}")
            found += remedies
        if self._seconds and self._seconds_left <= 0 and not any(r.helps for r in found):
            finding = finding.noting(
                "time ran out for workarounds: a larger --tvm-reduce tries more"
            )
        return replace(finding, remedies=tuple(found))

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _helps(self, trial: Trial, rewrite: Callable[[Trial], Job[Trial]] | None) -> bool | None:
        """None if it could not be tried."""
        if (seconds := min(trial.limits.seconds, self._seconds_left)) <= 0:
            return None
        timed = replace(trial, limits=replace(trial.limits, seconds=seconds))
        try:
            timed = self._checker.make(rewrite(timed)) if rewrite else timed
        except NoVerdictError:
            return None
        status = self._checker.probe(timed).status
        was_cut_short = status is Status.TIMEOUT and seconds < trial.limits.seconds
        return None if status.is_skip or was_cut_short else status.is_green

    def _frozen(self) -> Iterator[Remedy]:
        finding = self._finding
        if finding.trial.shape_mode == "dynamic" and finding.status is not Status.UNSUPPORTED:
            verdict = self._checker.probe(replace(self._on_one_sample, shape_mode="static"))
            line = f"mod = from_onnx(model, shape_dict={finding.sample.shapes!a})"
            yield Remedy("frozen dims", verdict.status.is_green, line)

    def _inliner(self) -> Iterator[Remedy]:
        inline = functools.partial(InlineFunctions, folder=self._scratch)
        if (
            self._finding.model.functions
            and (helps := self._helps(self._on_one_sample, inline)) is not None
        ):
            yield Remedy(
                "onnx.inliner", helps, "model = onnx.inliner.inline_local_functions(model)"
            )

    def _simplifier(self) -> Iterator[Remedy]:
        if self._seconds_left <= 0 or not importlib.util.find_spec("onnxslim"):
            return
        self._checker.worker.preload("onnxslim")
        sample, is_dynamic = self._finding.sample, self._finding.trial.shape_mode == "dynamic"
        shapes = [f"{n}:{','.join(map(str, s))}" for n, s in sample.shapes.items() if s]
        for frozen in [[], shapes] if is_dynamic else [shapes]:
            slim = functools.partial(Simplify, folder=self._scratch, input_shapes=frozen)
            if (helps := self._helps(self._on_one_sample, slim)) is None:
                continue
            name = "onnxslim with frozen dims" if frozen and is_dynamic else "onnxslim"
            argument = f", input_shapes={frozen!a}" if frozen else ""
            yield Remedy(name, helps, f"model = onnxslim.slim(model{argument})")
            if helps:
                return

    def _opsets(self) -> Iterator[Remedy]:
        trial = self._finding.trial
        own = opset_of(trial.original.value)
        for opset in dict.fromkeys([own, *_OPSETS]) if own else ():
            if opset == opset_of(trial.model.value):
                continue
            convert = functools.partial(ConvertOpset, folder=self._scratch, opset=opset)
            helps = self._helps(
                replace(trial, model=trial.original), None if opset == own else convert
            )
            line = f"model = onnx.version_converter.convert_version(model, {opset})"
            if helps is not None:
                yield Remedy(f"opset {opset}", helps, "" if opset == own else line)
