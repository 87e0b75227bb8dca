"""Giving each failure its cause, and each cause one reproducer, within the run's budget."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt.remedies import Remedies
from pytest_tvm.core.case import Case
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Status
from pytest_tvm.diagnosis.locate import Investigation
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.processes import GB
from pytest_tvm.judging.runs import Checker
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.models.loading import file_digest
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.reduce.reducer import Progress
from pytest_tvm.reproducer import record
from pytest_tvm.reproducer.folder import FolderWriter

#: What a badly broken TVM can cost one run: multiples of --tvm-reduce, folders and bytes.
TOTAL_BUDGETS, MAX_REPRODUCERS, MAX_REPRODUCER_BYTES = 30, 500, 5 * GB
#: Workarounds run on the whole model, and onnxslim alone takes most of a minute on a GPT-2.
REMEDY_BUDGETS = 3
#: The cause depends on locating, which therefore gets enough even on a busy machine.
MIN_LOCATE_SECONDS, MIN_TOTAL_SECONDS = 600, 1800
_LISTED_NODES = 12


class Explainer:
    """Takes each finding from its symptom to its reproducer."""

    def __init__(
        self, checker: Checker, out: OutDir, start: Path, seconds: float, progress: Progress
    ) -> None:
        self._checker = checker
        self._out = out
        self._start = start
        self._seconds = seconds
        self._progress = progress
        self._pool = max(TOTAL_BUDGETS * seconds, MIN_TOTAL_SECONDS)

    @property
    def is_out_of_time(self) -> bool:
        return self._pool <= 0

    def find_cause(self, work: Investigation, known: Known | None, *, may_adopt: bool) -> None:
        """With `may_adopt`, the known cause stands in for a search through a large model."""
        seconds = max(self._seconds * 0.75, MIN_LOCATE_SECONDS)
        if work.finding.status is Status.TIMEOUT:  # each try would take the whole limit
            seconds = self._seconds * 0.75
        if self.is_out_of_time:
            seconds = 0
            work.note("not reduced: this run has spent its total time for failures")
        pool = self._pool
        with self._on_the_clock(work):
            work.find_cause(known.cause if known and may_adopt else None, seconds)
        if known and known.status.is_red:  # or each known fault would leave less time for news
            self._pool = pool

    def report(
        self, work: Investigation, first: Finding, case: Case, *, with_remedies: bool
    ) -> None:
        """Give the finding its reproducer. `first` is the fault as the whole model shows it."""
        seconds, cause = 0 if self.is_out_of_time else self._seconds, work.finding.cause
        if cause is None:
            return
        is_drawn = is_generated(first.trial.label)
        with self._on_the_clock(work):
            name = self._out.place_for(f"repro/{cause}")
            if not (is_drawn and self._out.wrote(f"{name}/{record.FILE_NAME}")):
                work.check_added_pass()
            if with_remedies and not is_drawn:
                remedies = Remedies(self._checker, case, first, self._start)
                work.finding = remedies.search(
                    work.finding, work.scratch, REMEDY_BUDGETS * seconds, self._progress
                )
            with self._out.lock(cause):
                is_written = self._out.wrote(f"{name}/{record.FILE_NAME}")
                if not is_written and (
                    problem := self._write(work, name, first, case.path, seconds)
                ):
                    work.note(f"no reproducer: {problem}")
                    return
            written = record.read_record(self._out.path / name)
            work.finding = replace(work.finding, reproducer=name, reduction=written.reduction)
            ops = [node.op for node in written.graph.nodes] if written.graph else []
            if seconds and work.finding.culprit.op and 1 < len(ops) <= _LISTED_NODES:
                work.note(f"the fault needs these together: {', '.join(ops)}")

    @contextlib.contextmanager
    def _on_the_clock(self, work: Investigation) -> Iterator[None]:
        """The fault stands, whatever happens to a step that explains it."""
        began = time.monotonic()
        try:
            yield
        except WorkerDiedError:
            work.note("no reproducer: a step outside TVM crashed or hit a limit")
        except OSError as error:
            work.note(f"no reproducer: it cannot be written: {error}")
        # A hunt is meant to fail often, and without time a known cause would look like a new one.
        if not is_generated(work.finding.trial.label):
            self._pool -= time.monotonic() - began

    def _write(
        self, work: Investigation, name: str, first: Finding, model_path: Path, seconds: float
    ) -> str | None:
        """Gives the reason if no folder was written."""
        folders = self._out.reproducers()
        if len(folders) >= MAX_REPRODUCERS:
            return f"this run has made {MAX_REPRODUCERS} already"
        stages = work.reduce(seconds)
        room = MAX_REPRODUCER_BYTES - sum(map(_folder_bytes, folders))
        stages = [each for each in stages if weight_bytes(each.model) < room]
        label, staging = work.finding.trial.label, work.scratch / name
        self._progress(f"writing the reproducer for {label}")
        original = record.Original(label, file_digest(model_path))
        writer = FolderWriter(
            self._checker,
            work.finding,
            count_nodes(first.model),
            original,
            staging,
            self._start,
        )
        if not writer.write(stages, work.scratch / "anonymous"):
            return f"it would take this run's reproducers over {MAX_REPRODUCER_BYTES // GB} GB"
        self._out.copy_folder(staging, name, last=record.FILE_NAME)
        return None


def _folder_bytes(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.rglob("*"))
    except OSError:  # another worker is writing it
        return 0
