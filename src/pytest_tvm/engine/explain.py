"""Giving each failure its cause, and each cause one reproducer, within the run's budget."""

import pickle
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_tvm.core.case import Case, Outcome, Shapes
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Culprit, Reduction, Remedy, Status, fails_alike
from pytest_tvm.engine.investigation import Investigation
from pytest_tvm.engine.reduce.reducer import Progress
from pytest_tvm.engine.remedies import Remedies, try_frozen
from pytest_tvm.engine.reproducer import record
from pytest_tvm.engine.reproducer.folder import Failure, FolderWriter
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.processes import GB
from pytest_tvm.models.loading import file_digest
from pytest_tvm.models.weights import weight_bytes

#: What a badly broken TVM can cost one run: multiples of --tvm-reduce, folders and bytes.
TOTAL_BUDGETS, MAX_REPRODUCERS, MAX_REPRODUCER_BYTES = 30, 500, 5 * GB
#: Workarounds run on the whole model, and onnxslim alone takes most of a minute on a GPT-2.
REMEDY_BUDGETS = 3
#: Locating gets this much even with --tvm-reduce=0, since the cause depends on it.
MIN_LOCATE_SECONDS, MIN_TOTAL_SECONDS = 10, 1800


@dataclass
class Explanation:
    cause: str | None = None
    culprit: Culprit | None = None
    shapes: Shapes | None = None
    reproducer: str | None = None
    reduction: Reduction | None = None
    remedies: list[Remedy] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Known:
    """How the baseline says that a case fails."""

    status: Status
    cause: str | None


class Explainer:
    def __init__(
        self, checker: Checker, out: OutDir, start: Path, seconds: float, progress: Progress
    ) -> None:
        self._checker = checker
        self._out = out
        self._start = start
        self._seconds = seconds
        self._progress = progress
        self._pool = max(TOTAL_BUDGETS * seconds, MIN_TOTAL_SECONDS)
        self._last: tuple[object, Explanation] | None = None

    def explain(
        self, case: Case, outcome: Outcome, own_opset: int | None, known: Known | None
    ) -> Explanation:
        # The opsets of one model follow each other and mostly fail alike.
        key = (
            pickle.dumps(replace(case, opset=None, name="")),
            outcome.symptom,
            outcome.culprit,
            known,
        )
        if self._last and self._last[0] == key:
            return self._last[1]
        found = Explanation(culprit=outcome.culprit)
        began = time.monotonic()
        try:
            with tempfile.TemporaryDirectory(dir=self._checker.worker.scratch) as scratch:
                self._investigate(found, case, outcome, own_opset, known, Path(scratch))
        except WorkerDiedError:
            found.notes.append("no reproducer: a step outside TVM crashed or hit a limit")
        except OSError as error:
            found.notes.append(f"no reproducer: it cannot be written: {error}")
        self._checker.worker.retire()
        self._pool -= time.monotonic() - began
        self._last = key, found
        return found

    def _investigate(
        self,
        found: Explanation,
        case: Case,
        outcome: Outcome,
        own_opset: int | None,
        known: Known | None,
        scratch: Path,
    ) -> None:
        work = Investigation(self._checker, case, outcome, scratch, self._progress)
        found.notes = work.notes
        seconds, to_locate = self._seconds, max(self._seconds * 0.75, MIN_LOCATE_SECONDS)
        if self._pool <= 0:
            seconds = to_locate = 0
            found.notes.append("not reduced: this run has spent its total time for failures")
        cause = work.find_cause(known.cause if known else None, to_locate)
        found.cause, found.culprit = cause, work.culprit
        found.shapes = outcome.shapes or work.subject.sample.shapes
        if known and fails_alike(known.status, known.cause, outcome.status, cause):
            return
        if case.pipeline != "tuned":  # each try would tune again
            sample = work.subject.sample
            if case.shape_mode == "dynamic" and outcome.status is not Status.UNSUPPORTED:
                found.remedies.append(try_frozen(self._checker, case, sample))
            remedies = Remedies(self._checker, case, outcome, sample, REMEDY_BUDGETS * seconds)
            found.remedies += remedies.search(own_opset, scratch, self._progress)
            if seconds and remedies.ran_out_of_time and not any(r.helps for r in found.remedies):
                found.notes.append("time ran out for workarounds: a larger --tvm-reduce tries more")
        name = f"repro/{cause}"
        with self._out.lock(cause):
            if not self._out.wrote(f"{name}/{record.FILE_NAME}"):
                assert isinstance(case.source, Path)
                original = record.Original(case.model, file_digest(case.source))
                failure = Failure(
                    case, outcome, work.subject, cause, work.culprit, original, found.remedies
                )
                if problem := self._write(failure, work, seconds, scratch):
                    found.notes.append(f"no reproducer: {problem}")
                    return
        found.reproducer = name
        found.reduction = record.read_record(self._out.path / name).reduction

    def _write(
        self, failure: Failure, work: Investigation, seconds: float, scratch: Path
    ) -> str | None:
        """Gives the reason if no folder was written."""
        folders = list((self._out.path / "repro").glob("*"))
        if len(folders) >= MAX_REPRODUCERS:
            return f"this run has made {MAX_REPRODUCERS} already"
        stages = work.reduce(seconds)
        room = MAX_REPRODUCER_BYTES - sum(map(_folder_bytes, folders))
        stages = [each for each in stages if weight_bytes(each.specimen.model) < room]
        self._progress(f"writing the reproducer for {failure.case.model}")
        staging = scratch / failure.cause
        if not FolderWriter(self._checker, failure, staging, self._start).write(stages):
            return f"it would take this run's reproducers over {MAX_REPRODUCER_BYTES // GB} GB"
        self._out.copy_folder(staging, f"repro/{failure.cause}", last=record.FILE_NAME)
        return None


def _folder_bytes(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.rglob("*"))
    except OSError:  # another worker is writing it
        return 0
