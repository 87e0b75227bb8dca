"""What makes a failing case pass: a rewrite, frozen dims, or both."""

import hashlib
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.adapt.search import Attempt, RewriteSearch
from pytest_tvm.core.case import Case
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit, Remedy
from pytest_tvm.core.rewrites import RewriteStep, parse_rewrite, spelled
from pytest_tvm.core.text import listed, shell_line
from pytest_tvm.core.verdict import verdict_of
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.files import is_model_name
from pytest_tvm.models.graph import opset_of
from pytest_tvm.models.signature import signature_of

#: In characters, of which a file system may hold only 63.
_NAME_LENGTH = 48


@dataclass(frozen=True)
class Cure:
    """What helps, or else all that was tried."""

    remedies: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()
    #: Whether one helps, and leaves every dim as it is.
    is_whole: bool = False


class Remedies:
    """Searches on the whole model, for as long as the time lasts."""

    def __init__(
        self, judge: Judge, case: Case, first: Finding, start: Path, scratch: Path, seconds: float
    ) -> None:
        """`first` is the fault as the whole model shows it. `start` is where pytest runs."""
        self._case = case
        self._first = first
        self._start = start
        self._seconds_left = seconds
        self._signature = signature_of(first.whole.model.value)
        #: Nobody wants a dim frozen at an edge, such as an empty cache.
        is_edge = first.whole_sample.edge and first.whole_sample.edge.dims
        self._at = first.whole.samples[0] if is_edge else first.whole_sample
        self._search = RewriteSearch(
            judge, case, scratch, lambda text: judge.tell(f"{case.label}: {text}"), seconds
        )

    def search(self, culprit: Culprit) -> Cure:
        """Tries what suits that culprit. For another one, it repeats nothing."""
        trial, search, began = self._first.whole, self._search, time.monotonic()
        search.allow(self._seconds_left)
        start = Attempt(trial, verdict=verdict_of(replace(self._first, seen_in=culprit)))
        ranges = self._case.shape_sets[0].ranges
        varied = [dim for dim, each in ranges.items() if each.low != each.high]
        found = search.mend(start, lambda _: self._at, varied)
        own = opset_of(trial.original.value)
        if not found and self._case.opset and own and not parse_rewrite(trial.rewrite):
            unconverted = replace(trial, model=trial.original)
            attempt = search.tried(Attempt(unconverted, (RewriteStep("opset", own),)))
            found = attempt if attempt.works else None
        self._seconds_left -= time.monotonic() - began
        if found:
            return Cure((self._remedy(found),), is_whole=found.frozen is None)
        tried = {
            each.name: Remedy(each.name, False, obstacle=each.obstacle) for each in search.attempts
        }
        note = "time ran out for workarounds: a larger --tvm-reduce tries more"
        return Cure(tuple(tried.values()), (note,) * search.is_out_of_time)

    def _remedy(self, found: Attempt) -> Remedy:
        whole = replace(found, steps=(*parse_rewrite(self._first.whole.rewrite), *found.steps))
        parts = [f"--tvm-rewrite={spelled(whole.steps)}"] if whole.steps else []
        symbolic = [dim for dim in self._signature.dims if dim not in (found.frozen or ())]
        if found.frozen is not None:
            dims = f"{listed(found.frozen) or 'the shapes'} frozen"
            parts.append(dims + (f" and {listed(symbolic)} still symbolic" if symbolic else ""))
        return Remedy(
            whole.name, True, self._lines(whole), ", with ".join(parts), self._command(whole)
        )

    def _lines(self, found: Attempt) -> str:
        """For someone who does not have this plugin. Empty if it takes the plugin."""
        lines = [step.rewriter.line.format(step.opset) for step in found.steps]
        shapes, trial = self._at.shapes, self._first.whole
        is_frozen = found.frozen is not None or trial.shape_mode == "static"
        if is_frozen and self._signature.is_symbolic:
            sizes = [f"{name}:{','.join(map(str, s))}" for name, s in shapes.items() if s]
            lines = [
                each.replace("slim(model)", f"slim(model, input_shapes={sizes!a})")
                for each in lines
            ]
        if found.frozen is not None:
            lines.append(f"mod = from_onnx(model, shape_dict={shapes!a})")
        is_ours = found.trial.replaced is not None and any(step.opset for step in found.steps)
        return "\n".join(lines) if all(lines) and not is_ours else ""

    def _command(self, found: Attempt) -> str:
        """Empty where `adapt` has no file to read, or would not meet this fault."""
        case, first, toolchain = self._case, self._first, self._case.toolchain
        path = self._start / case.label
        if not path.is_file() or not path.samefile(case.path):
            path = case.address or case.path
        has_pipeline = not (toolchain.is_users or toolchain.is_slow_to_repeat)
        is_particular = not has_pipeline or case.feeds or case.explore
        is_own = any(step.is_users for step in found.steps)
        if is_own or "::" in case.label or (is_particular and first.position.stage != "import"):
            return ""
        shown = path.relative_to(self._start) if path.is_relative_to(self._start) else path
        words = []
        # A size that the plugin has drawn is left out, or `adapt` would take it for the user's.
        given, shapes, inputs = case.shape_sets[0], self._at.shapes, self._signature.inputs
        chosen = given.shapes | {n: s for n, s in shapes.items() if any(n in f for f in case.feeds)}
        sizes = {dim: min(each) for dim, each in self._signature.sizes_in(chosen).items()}
        for dim, size in (sizes | given.dims | given.ranges).items():
            words += [f"--dim={dim}={size}"] if dim.startswith("-") else ["--dim", f"{dim}={size}"]
        if rankless := [f"{n}:{s}" for n, s in chosen.items() if inputs[n].dims is None]:
            words.append(f"--input-shapes={' '.join(rankless)}")
        words += [f"--{name}={value}" for name, value in toolchain.hardware.items()]
        if has_pipeline and toolchain.pipeline != "default":
            words.append(f"--pipeline={toolchain.pipeline}")
        files = [_as_file(shown.as_posix()), "-o", _as_file(output_name(shown, case.path, words))]
        return shell_line(["pytest-tvm", "adapt", *files, *words])


def output_name(shown: Path, path: Path, options: list[str]) -> str:
    """A file for one `adapt` command and no other: zoo.a.model.tvm.onnx for zoo/a/model.onnx.

    `shown` is that file as the command names it. A hash is added where that alone is ambiguous.
    """
    parts = [shown.stem] if shown.is_absolute() else [*shown.parent.parts, shown.stem]
    name = "".join(c if c.isprintable() else "_" for c in ".".join(parts))
    has_namesake = path.suffix != ".onnx" and any(
        each.stem == path.stem and each != path and is_model_name(each.name)
        for each in path.parent.iterdir()
    )
    whole = "".join(parts)
    is_plain = "." not in whole and whole.isprintable() and len(name) <= _NAME_LENGTH
    if options or has_namesake or shown.is_absolute() or not is_plain:
        digest = hashlib.sha256(os.fsencode(shell_line([shown.as_posix(), *options]))).hexdigest()
        name = f"{name[-_NAME_LENGTH:].lstrip('.')}-{digest[:6]}"
    return f"{name}.tvm.onnx"


def _as_file(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
