"""Taking a finding through the steps, within the time and the room that a run has for that."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt.remedies import Cure, Remedies
from pytest_tvm.core.case import Case
from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.known import Known
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.diagnosis import steps
from pytest_tvm.diagnosis.locate import locate
from pytest_tvm.diagnosis.location import Location, Method
from pytest_tvm.diagnosis.regression import on_both, with_standing
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.machine import GB
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.cutting import ancestors
from pytest_tvm.models.files import file_digest
from pytest_tvm.models.graph import count_nodes, writes
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.reduce.reducer import Budget
from pytest_tvm.reproducer import known_bugs, record
from pytest_tvm.reproducer.folder import FolderWriter

#: What a badly broken TVM can cost one run: multiples of --tvm-reduce, folders and bytes.
TOTAL_BUDGETS, MAX_REPRODUCERS, MAX_REPRODUCER_BYTES = 30, 500, 5 * GB
#: Workarounds run on the whole model, and onnxslim alone takes most of a minute on a GPT-2.
REMEDY_BUDGETS = 3
MIN_TOTAL_SECONDS = 1800
#: The cause depends on locating, so its budget is work and not time: about ten minutes' worth.
LOCATING = Budget(work=600_000)
_LISTED_NODES = 12


class Explainer:
    """Gives each finding its cause, and each cause one reproducer."""

    def __init__(self, out: OutDir, start: Path, seconds: float) -> None:
        """`start` is where pytest runs, and `seconds` is --tvm-reduce."""
        self._out = out
        self._start = start
        self._seconds = seconds
        self._total_left = max(TOTAL_BUDGETS * seconds, MIN_TOTAL_SECONDS)

    @property
    def is_out_of_time(self) -> bool:
        return self._total_left <= 0

    def find_cause(
        self,
        judge: Judge,
        finding: Finding,
        case: Case,
        scratch: Path,
        known: Known | None,
        *,
        may_adopt: bool,
    ) -> Location:
        """With `may_adopt`, the known cause stands in for a search through a large model."""
        if finding.standing == "known":
            return on_both(finding)
        budget, notes = LOCATING, []
        if finding.status is Status.TIMEOUT:  # each try would take the whole limit
            budget = Budget(self._seconds * 0.75)
        if self.is_out_of_time:
            budget = Budget(0)
            notes = ["not reduced: this run has spent its total time for failures"]
        recorded = known.cause if known and may_adopt else None
        location = Location(finding, Diagnosis.as_seen(finding), finding)
        # A known fault is free, or each would leave less time for news.
        with self._on_the_clock(case.wants.time_budget and not (known and known.status.is_red)):
            try:
                location = locate(judge, finding, case.wants, scratch, budget, recorded)
                location = with_standing(judge, location, scratch / "rival", budget)
                location = steps.place_in_tvm(judge, steps.name(judge, location, case.wants))
            except (WorkerDiedError, OSError) as error:
                notes.append(_setback(error))
        notes += [bug.note] if (bug := known_bugs.matching(location.diagnosis)) else []
        return replace(location, diagnosis=location.diagnosis.noting(*notes))

    def remedies_for(
        self, judge: Judge, first: Finding, case: Case, scratch: Path
    ) -> Remedies | None:
        """None if no workaround is to be sought for that fault."""
        is_wanted = case.wants.workarounds and self._seconds and not first.is_objection
        if not is_wanted or self.is_out_of_time or first.whole.toolchain.is_slow_to_repeat:
            return None
        return Remedies(judge, case, first, self._start, scratch, REMEDY_BUDGETS * self._seconds)

    def cure(self, remedies: Remedies, culprit: Culprit, *, is_free: bool) -> Cure:
        with self._on_the_clock(is_charged=not is_free):
            try:
                return remedies.search(culprit)
            except WorkerDiedError:
                return Cure(notes=("the search for a workaround crashed or hit a limit",))
            except OSError as error:
                return Cure(notes=(f"no workaround was sought: {error}",))

    def report(
        self, judge: Judge, location: Location, first: Finding, case: Case, scratch: Path
    ) -> Diagnosis:
        """With its reproducer. `first` is how the whole model fails."""
        diagnosis, wants = location.diagnosis, case.wants
        if diagnosis.cause is None or diagnosis.finding.is_objection:
            return diagnosis
        cause, seconds = diagnosis.cause, 0 if self.is_out_of_time else self._seconds
        with self._on_the_clock(wants.time_budget):
            try:
                name = self._out.place_for(f"repro/{cause}")
                with self._out.lock(cause):
                    is_own = not self._is_written(name)
                    if is_own and (
                        problem := self._write(judge, location, name, first, case, scratch, seconds)
                    ):
                        return diagnosis.noting(f"no reproducer: {problem}")
                written = record.read_record(self._out.path / name)
                # What its own reproducer contradicts is not said of a case.
                is_settled = written.bare and written.bare.is_red if is_own else wants.shared_causes
                if not is_settled:
                    diagnosis = steps.try_without_added_pass(judge, diagnosis)
            except (WorkerDiedError, OSError) as error:
                return diagnosis.noting(_setback(error))
        if ops := _needed_together(location, written if is_own else None):
            diagnosis = diagnosis.noting(f"the fault needs these together: {', '.join(ops)}")
        if is_own and written.known_bug and written.known_bug not in diagnosis.remarks:
            diagnosis = diagnosis.noting(written.known_bug)  # the node's values are in sight there
        diagnosis = diagnosis.noting(*written.notes_for(case.label))
        source = diagnosis.source.or_lowered_as(written.source)
        return replace(diagnosis, reproducer=name, reduction=written.reduction, source=source)

    @contextlib.contextmanager
    def _on_the_clock(self, is_charged: bool) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._total_left -= (time.monotonic() - began) * is_charged

    def _is_written(self, name: str) -> bool:
        return self._out.wrote(f"{name}/{record.FILE_NAME}")

    def _write(
        self,
        judge: Judge,
        location: Location,
        name: str,
        first: Finding,
        case: Case,
        scratch: Path,
        seconds: float,
    ) -> str | None:
        """Gives the reason if no folder was written."""
        folders = self._out.reproducers()
        if len(folders) >= MAX_REPRODUCERS:
            return f"this run has made {MAX_REPRODUCERS} already"
        forms = steps.reduce(judge, location, case.wants, scratch, seconds)
        room = MAX_REPRODUCER_BYTES - sum(map(_folder_bytes, folders))
        forms = [each for each in forms if weight_bytes(each.model) < room]
        judge.tell(f"writing the reproducer for {case.label}")
        original = record.Original(case.label, file_digest(case.path))
        writer = FolderWriter(
            judge,
            location.diagnosis,
            count_nodes(first.whole.model.value),
            original,
            scratch / name,
            self._start,
        )
        if not writer.write(
            forms, scratch / "anonymous", seconds / 4, wants_privacy=case.wants.privacy
        ):
            return f"it would take this run's reproducers over {MAX_REPRODUCER_BYTES // GB} GB"
        self._out.copy_folder(scratch / name, name, last=record.FILE_NAME)
        return None


def _needed_together(location: Location, own: record.Record | None) -> list[str]:
    """The operators of the case's own smallest model, if it was tried without each of them."""
    graph = location.smallest.model.graph
    if location.method is not Method.CUT or not location.diagnosis.culprit.op:
        return []
    ops = [node.op_type for node in graph.node]
    is_connected = len(ancestors(graph, writes(graph.node[-1]))) == len(ops)
    if own and own.graph:  # smaller tensors may have let more nodes go
        ops = min(ops, [node.op for node in own.graph.nodes], key=len)
    return ops if is_connected and 1 < len(ops) <= _LISTED_NODES else []


def _setback(error: WorkerDiedError | OSError) -> str:
    """The fault stands, whatever happens to a step that explains it."""
    if isinstance(error, OSError):
        return f"no reproducer: it cannot be written: {error}"
    return "no reproducer: a step outside TVM crashed or hit a limit"


def _folder_bytes(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.rglob("*"))
    except OSError:  # another worker is writing it
        return 0
