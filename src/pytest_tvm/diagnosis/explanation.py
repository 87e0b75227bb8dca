"""The order of the work on one failing case: the cure, the faults, and then their reproducers."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.adapt.remedies import Cure
from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import UsageError, traceback_of
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Culprit, Remedy
from pytest_tvm.core.text import count
from pytest_tvm.diagnosis import steps
from pytest_tvm.diagnosis.explain import Explainer
from pytest_tvm.diagnosis.location import Location
from pytest_tvm.diagnosis.search import Faults, FaultSearch
from pytest_tvm.isolation.tasks import Task
from pytest_tvm.judging.judge import Judge


@dataclass(frozen=True)
class Failure:
    """A case with its first fault, and what the baseline expects of it."""

    case: Case
    first: Finding
    known: Known | None
    #: The most faults to look for.
    most: int

    @property
    def may_be_known(self) -> bool:
        is_recorded = self.known is not None and self.known.status is self.first.status
        return is_recorded or self.first.standing in ("known", "changed")

    @property
    def renews_cure(self) -> bool:
        """Whether the baseline is to record a workaround for a fault that it may have already."""
        is_on_both = self.first.standing in ("known", "changed")
        return bool(self.may_be_known and self.known and self.known.wants_cure and not is_on_both)

    @property
    def puts_off_cure(self) -> bool:
        return self.may_be_known and not self.renews_cure

    def is_like(self, other: "Failure") -> bool:
        """The opsets of one model mostly fail alike, but only as far as the first fault."""
        return self._essence == other._essence

    @property
    def _essence(self) -> object:
        trial = self.first.trial
        trial = replace(trial, model=trial.original) if self.most == 1 else trial
        return trial, self.first.symptom, self.first.seen_in, self.first.standing, self.known


class Explanation:
    """Any core may seek the cure and the faults. Reproducers wait for the case's turn."""

    def __init__(
        self,
        failure: Failure,
        explainer: Explainer,
        judge: Judge,
        room: Callable[[], contextlib.AbstractContextManager[None]],
        *,
        is_split: bool,
    ) -> None:
        """Each piece of work holds `room`. With `is_split`, two may go on side by side."""
        self.failure = failure
        #: Of work, on whichever cores did it.
        self.seconds = 0.0
        #: Whether an error or an interruption ended it, so that no other case should share it.
        self.has_gone_wrong = False
        self._explainer = explainer
        self._judge = judge
        self._room = room
        self._bug = ""
        self._is_split = is_split
        self._scratch = Path(tempfile.mkdtemp(dir=judge.scratch))
        self._remedies = explainer.remedies_for(judge, failure.first, failure.case, self._scratch)
        self._cure = Task(self._first_cure)
        self._faults = Task(self._search)
        self._cured = Task(self._with_cure)
        self._reported = Task(self._with_reproducers)

    def work_ahead(self) -> None:
        """Does all that writes nothing. Any error waits for `faults`."""
        if self._cured.claim():
            self._cured.run()

    def faults(self, tell_cure: Callable[[Remedy], None]) -> Faults:
        """`tell_cure` hears of a workaround as soon as it has been seen to work."""
        self.has_gone_wrong = True
        try:
            for remedy in self._early_cure().remedies:
                if remedy.helps:
                    tell_cure(remedy)
            faults = self._judge.result(self._reported)
            self.has_gone_wrong = bool(faults.bug)
            return faults
        except UsageError:
            raise
        except Exception as error:
            return Faults.as_seen(self.failure.first, bug=traceback_of(error))
        finally:
            self._faults.cancel()
            self._faults.future.add_done_callback(self._remove_files)

    def _remove_files(self, _: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def as_in(self, location: Location, first: Finding) -> Location:
        """The same fault as another opset shows it, which may have another converter."""
        diagnosis = replace(location.diagnosis, finding=first)
        other = replace(location, diagnosis=diagnosis, smallest=first)
        return steps.place_in_tvm(self._judge, other)

    def _early_cure(self) -> Cure:
        """A known fault needs no cure, and only its cause can tell whether it is known."""
        if self._remedies is None or self.failure.puts_off_cure:
            return Cure()
        if self._is_split and not self._cure.owner:
            self._judge.offer(self._faults)
        return self._judge.result(self._cure)

    def _first_cure(self) -> Cure:
        return self._cure_for(self.failure.first.seen_in)

    def _cure_for(self, culprit: Culprit) -> Cure:
        assert self._remedies
        try:
            with self._working():
                is_free = self.failure.renews_cure
                return self._explainer.cure(self._remedies, culprit, is_free=is_free)
        except UsageError:
            raise
        except Exception as error:  # the faults still stand
            self._bug = traceback_of(error)
            return Cure()

    def _search(self) -> Faults:
        it = self.failure
        search = FaultSearch(self._judge, self._explainer, it.most, it.first, it.case, it.known)
        with self._working():
            return search.run(self._scratch)

    def _with_cure(self) -> Faults:
        """Where another node is the culprit than the one that raised, it may have a better cure."""
        cure, faults = self._early_cure(), self._judge.result(self._faults)
        lead, *others = faults.locations
        diagnosis, failure = lead.diagnosis, self.failure
        if self._remedies is None or (self._is_known(lead, []) and not failure.renews_cure):
            return faults
        is_other = diagnosis.culprit.op != failure.first.seen_in.op
        if failure.puts_off_cure or (is_other and not cure.is_whole):
            again = self._cure_for(diagnosis.culprit)
            cure = cure if _helps(cure) and not again.is_whole else again
        diagnosis = replace(diagnosis.noting(*cure.notes), remedies=cure.remedies)
        locations = [replace(lead, diagnosis=diagnosis), *others]
        return replace(faults, locations=locations, bug=faults.bug or self._bug)

    def _with_reproducers(self) -> Faults:
        faults, done = self._judge.result(self._cured), list[Location]()
        total = len(faults.locations)
        for number, location in enumerate(faults.locations):
            if not self._is_known(location, done):
                try:
                    with self._working(), self._judge.part(number, total):
                        self._judge.tell(f"reducing {count(total, 'fault')}")
                        location = self._reported_at(location, self._scratch / f"report-{number}")
                except UsageError:
                    raise
                except Exception as error:  # what was found stands
                    rest = faults.locations[number:]
                    return replace(faults, locations=done + rest, bug=traceback_of(error))
            done.append(location)
        return replace(faults, locations=done)

    def _reported_at(self, location: Location, scratch: Path) -> Location:
        first, case = self.failure.first, self.failure.case
        diagnosis = self._explainer.report(self._judge, location, first, case, scratch)
        return replace(location, diagnosis=diagnosis)

    def _is_known(self, location: Location, earlier: list[Location]) -> bool:
        """A fault that the baseline or the other build has needs no cure and no reproducer."""
        faults = [each.diagnosis.as_fault() for each in (*earlier, location)]
        is_recorded = bool(self.failure.known and self.failure.known.has(faults[-1], faults))
        return is_recorded or faults[-1].baseline == "known"

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._room():
            began = time.perf_counter()
            yield
            self.seconds += time.perf_counter() - began


def _helps(cure: Cure) -> bool:
    return any(each.helps for each in cure.remedies)
