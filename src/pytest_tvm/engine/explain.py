"""Giving each failure its cause, and each cause one reproducer, within the run's budget."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Status, fails_alike
from pytest_tvm.engine.investigation import Investigation
from pytest_tvm.engine.reduce.reducer import Progress
from pytest_tvm.engine.remedies import Remedies
from pytest_tvm.engine.reproducer import record
from pytest_tvm.engine.reproducer.folder import FolderWriter
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.processes import GB
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.models.loading import file_digest
from pytest_tvm.models.weights import weight_bytes

#: What a badly broken TVM can cost one run: multiples of --tvm-reduce, folders and bytes.
TOTAL_BUDGETS, MAX_REPRODUCERS, MAX_REPRODUCER_BYTES = 30, 500, 5 * GB
#: Workarounds run on the whole model, and onnxslim alone takes most of a minute on a GPT-2.
REMEDY_BUDGETS = 3
#: The cause depends on locating, which therefore gets enough even on a busy machine.
MIN_LOCATE_SECONDS, MIN_TOTAL_SECONDS = 600, 1800
_LISTED_NODES = 12


@dataclass(frozen=True)
class Known:
    """How the baseline says that a case fails."""

    status: Status
    cause: str | None
    #: Whether the baseline is being rewritten, so that its word cannot spare the search.
    is_updated: bool = False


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
        self._last: tuple[object, Finding] | None = None

    def explain(self, finding: Finding, model_path: Path, known: Known | None) -> Finding:
        # The opsets of one model follow each other and mostly fail alike.
        trial = finding.trial
        key = replace(trial, model=trial.original), finding.symptom, finding.culprit, known
        if self._last and self._last[0] == key:
            own = {name: getattr(finding, name) for name in ("message", "log", "differences")}
            is_same = self._last[1].symptom == finding.symptom
            return replace(self._last[1], **own) if is_same else self._last[1]
        began = time.monotonic()
        with tempfile.TemporaryDirectory(dir=self._checker.worker.scratch) as scratch:
            work = Investigation(self._checker, finding, Path(scratch), self._progress)
            try:
                self._investigate(work, model_path, known)
            except WorkerDiedError:
                work.note("no reproducer: a step outside TVM crashed or hit a limit")
            except OSError as error:
                work.note(f"no reproducer: it cannot be written: {error}")
        self._pool -= time.monotonic() - began
        self._last = key, work.finding
        return work.finding

    def _investigate(self, work: Investigation, model_path: Path, known: Known | None) -> None:
        seconds, to_locate = self._seconds, max(self._seconds * 0.75, MIN_LOCATE_SECONDS)
        if work.finding.status is Status.TIMEOUT:  # each try would take the whole limit
            to_locate = seconds * 0.75
        if self._pool <= 0:
            seconds = to_locate = 0
            work.note("not reduced: this run has spent its total time for failures")
        cause = work.find_cause(known.cause if known and not known.is_updated else None, to_locate)
        if known and fails_alike(known.status, known.cause, work.finding):
            return
        work.check_added_pass()
        remedies = Remedies(self._checker, work.original, work.scratch, REMEDY_BUDGETS * seconds)
        work.finding = remedies.search(work.finding, self._progress)
        name = f"repro/{cause}"
        with self._out.lock(cause):
            is_written = self._out.wrote(f"{name}/{record.FILE_NAME}")
            if not is_written and (problem := self._write(work, name, model_path, seconds)):
                work.note(f"no reproducer: {problem}")
                return
        written = record.read_record(self._out.path / name)
        work.finding = replace(work.finding, reproducer=name, reduction=written.reduction)
        ops = [node.op for node in written.graph.nodes] if written.graph else []
        if seconds and work.finding.culprit.op and 1 < len(ops) <= _LISTED_NODES:
            work.note(f"the fault needs these together: {', '.join(ops)}")

    def _write(
        self, work: Investigation, name: str, model_path: Path, seconds: float
    ) -> str | None:
        """Gives the reason if no folder was written."""
        folders = list((self._out.path / "repro").glob("*"))
        if len(folders) >= MAX_REPRODUCERS:
            return f"this run has made {MAX_REPRODUCERS} already"
        stages = work.reduce(seconds)
        room = MAX_REPRODUCER_BYTES - sum(map(_folder_bytes, folders))
        stages = [each for each in stages if weight_bytes(each.finding.model) < room]
        label, staging = work.finding.trial.label, work.scratch / name
        self._progress(f"writing the reproducer for {label}")
        original = record.Original(label, file_digest(model_path))
        writer = FolderWriter(
            self._checker,
            work.finding,
            count_nodes(work.original.model),
            original,
            staging,
            self._start,
        )
        if not writer.write(stages):
            return f"it would take this run's reproducers over {MAX_REPRODUCER_BYTES // GB} GB"
        self._out.copy_folder(staging, name, last=record.FILE_NAME)
        return None


def _folder_bytes(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.rglob("*"))
    except OSError:  # another worker is writing it
        return 0
