"""What makes the original model pass: frozen dims, onnxslim or another opset."""

import importlib.util
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_tvm.core.case import Case, Outcome, Sample
from pytest_tvm.core.result import Remedy, Status
from pytest_tvm.engine.reduce.reducer import Progress
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import WorkerDiedError

_OPSETS = (13, 17, 21)


def shape_dict_line(sample: Sample) -> str:
    return f"mod = from_onnx(model, shape_dict={sample.shapes!a})"


def try_frozen(checker: Checker, case: Case, sample: Sample) -> Remedy:
    frozen = replace(case, shape_mode="static", feeds=(sample.feed,))
    helps = checker.probe(frozen).status is Status.PASSED
    return Remedy("frozen dims", helps, shape_dict_line(sample))


class Remedies:
    def __init__(
        self, checker: Checker, case: Case, outcome: Outcome, sample: Sample, seconds: float
    ) -> None:
        self._checker = checker
        self._case = case
        self._outcome = outcome
        self._sample = sample
        self._deadline = time.monotonic() + seconds

    def search(self, own_opset: int | None, scratch: Path, progress: Progress) -> list[Remedy]:
        """Those that were tried within the time, whether they help or not."""
        found: list[Remedy] = []
        for remedy in (self._simplifier(scratch), self._opsets(own_opset)):
            progress(f"trying workarounds for {self._case.model}")
            found += remedy
        return found

    @property
    def ran_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def _timed(self, case: Case) -> Case | None:
        left = self._deadline - time.monotonic()
        return replace(case, timeout=min(case.timeout, left), is_trial=True) if left > 0 else None

    def _helps(self, case: Case) -> bool | None:
        """None if it could not be tried."""
        timed = self._timed(case)
        if timed is None:
            return None
        status = self._checker.probe(timed).status
        was_cut_short = status is Status.TIMEOUT and timed.timeout < case.timeout
        return None if status.is_skip or was_cut_short else status is Status.PASSED

    def _simplifier(self, scratch: Path) -> Iterator[Remedy]:
        if not self._timed(self._case) or not importlib.util.find_spec("onnxslim"):
            return
        self._checker.worker.preload("onnxslim")
        shapes = [f"{n}:{','.join(map(str, s))}" for n, s in self._sample.shapes.items() if s]
        is_dynamic = self._case.shape_mode == "dynamic"
        for number, frozen in enumerate([[], shapes] if is_dynamic else [shapes]):
            path, timed = scratch / f"slim{number}.onnx", self._timed(self._case)
            try:
                position = self._outcome.position
                if not timed or not self._checker.call("simplify", timed, position, frozen, path):
                    continue
            except WorkerDiedError:
                continue
            slim = replace(self._case, source=path, opset=None, feeds=(self._sample.feed,))
            if (helps := self._helps(slim)) is None:
                continue
            name = "onnxslim with frozen dims" if frozen and is_dynamic else "onnxslim"
            argument = f", input_shapes={frozen!a}" if frozen else ""
            yield Remedy(name, helps, f"model = onnxslim.slim(model{argument})")
            if helps:
                return

    def _opsets(self, own: int | None) -> Iterator[Remedy]:
        for opset in dict.fromkeys([own, *_OPSETS]) if own else ():
            if opset == (self._case.opset or own):
                continue
            helps = self._helps(replace(self._case, opset=None if opset == own else opset))
            line = f"model = onnx.version_converter.convert_version(model, {opset})"
            if helps is not None:
                yield Remedy(f"opset {opset}", helps, "" if opset == own else line)
