"""Taking in results as they finish, and writing the reports. There is one for each run."""

import contextlib
import hashlib
import os
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.generated import is_generated
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.core.result import BaselineUsed, Fault, Report, Result, Run, Status
from pytest_tvm.core.text import printable, printable_lines
from pytest_tvm.plugin.declare import adds_cases
from pytest_tvm.plugin.folders import out_of
from pytest_tvm.plugin.options import Options, read_options, shown_path, usage_errors
from pytest_tvm.plugin.repeats import without_repeats
from pytest_tvm.report.baseline import Baseline, read_baseline
from pytest_tvm.report.baseline_file import update_lock
from pytest_tvm.report.coverage import coverage_complaint
from pytest_tvm.report.generated import GraphCounter
from pytest_tvm.report.history import Listing
from pytest_tvm.report.news import news_kind
from pytest_tvm.report.store import JOURNAL, Journal, read_report, write_reports
from pytest_tvm.report.terminal import closing_lines, one_line
from pytest_tvm.reproducer.record import FILE_NAME

_NAME = "tvm-recorder"
_Failure = TypeVar("_Failure", Result, Fault)


def recorder_of(config: pytest.Config) -> "Recorder":
    if not config.pluginmanager.hasplugin(_NAME):
        with usage_errors():
            config.pluginmanager.register(Recorder(config), _NAME)
    recorder = config.pluginmanager.getplugin(_NAME)
    assert isinstance(recorder, Recorder)
    return recorder


def new_run(config: pytest.Config, options: Options) -> Run:
    """What is known of a run as it starts."""
    baseline = None
    if path := options.baseline:
        shown = shown_path(config, path)
        digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        baseline = BaselineUsed(
            printable(shown.name if shown.is_absolute() else shown.as_posix()), digest
        )
    started = datetime.now(UTC).replace(microsecond=0)
    return Run(
        environment={},
        shard=options.shard,
        matrix=options.matrix,
        started=started,
        baseline=baseline,
    )


def new_report(run: Run, environment: dict[str, str], split: str, *, complete: bool) -> Report:
    """The run's report, still without cases."""
    run = msgspec.structs.replace(
        run, environment=environment, matrix=run.matrix + split, complete=complete
    )
    return Report(environment=environment, runs=[run], cases=[])


class Recorder:
    """Keeps the journal while tests run. At the end it writes the reports and the baseline."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = options = read_options(config)
        #: As the cases are held to it. A broken one is refused before anything runs.
        self._baseline = self._read_baseline(options.baseline) if options.baseline else None
        self._out = out_of(config)
        self._run = new_run(config, options)
        self._journal: Journal | None = None
        self._can_store = True
        #: By test: the ids of its results, and how its earlier attempts failed.
        self._ids: dict[str, set[str]] = {}
        self._attempts: dict[str, list[str]] = {}
        self._results: dict[str, Result] = {}
        #: Where each reproducer of a remote worker's was put.
        self._places: dict[str | None, str] = {}
        self._graphs = GraphCounter()
        self._environment: dict[str, str] = {}
        self._summary: dict[str, Any] = {}
        self._report: Report | None = None
        self._has_page = False
        self._problems: list[str] = []
        self._messages: list[str] = []

    @property
    def left_out(self) -> int:
        """How many tests were collected, and then had no time by --tvm-generate-seconds."""
        return self._graphs.left_out

    def reserve(self) -> None:
        """Keep other runs out of the results folder, for as long as any xdist worker runs."""
        with contextlib.suppress(UsageError):  # `take` meets it again, and says so
            self._out.reserve()

    def take(self, report: pytest.TestReport) -> None:
        """Other plugins keep reports, so the parcel is taken off."""
        if parcel := report.__dict__.pop("tvm"):
            self._environment = parcel["environment"]
            self.take_summary({key: parcel[key] for key in ("split", "degraded", "against")})
            results = msgspec.json.decode(parcel["results"], type=list[Result])
            self._add(report.nodeid, results, parcel["reproducers"])
        self._set_aside_if_rerun(report)

    def take_crash(self, report: pytest.TestReport) -> None:
        """For a test whose xdist worker died. It may have found a failure before that."""
        self._recover()
        found = self._results.get(report.nodeid)
        if not (found and found.provisional):
            model = report.nodeid if ".py::" in report.nodeid else report.nodeid.partition("::")[0]
            model = report.nodeid.rpartition("::")[0] if is_generated(report.nodeid) else model
            found = msgspec.structs.replace(
                found or Result(id=report.nodeid, model=model, status=Status.CRASH),
                status=Status.CRASH,
                message="the xdist worker that ran this test died",
                baseline=None,
                provisional=True,
            )
        self._add(report.nodeid, [found], {})
        self._set_aside_if_rerun(report)

    def take_summary(self, summary: dict[str, Any]) -> None:
        """What a process that collected tests knows of the whole run."""
        self._graphs.left_out += summary.get("left_out", 0)
        self._summary |= {key: value for key, value in summary.items() if value}

    # The innermost wrapper, so that it ends before the terminal's asks for the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        yield
        if error := self._summary.get("error"):
            self._complain(error)
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        self._environment = self._environment or self._summary.get("environment", {})
        if session.exitstatus == pytest.ExitCode.INTERRUPTED or self._summary.get("cut_short"):
            self._recover()
        if not (self._environment or self._results):
            return
        was_stopped = session.exitstatus in (2, 3, 4) or self._summary.get("cut_short")
        self._report = report = self._make_report(complete=not was_stopped)
        try:
            self._out.begin()
            write_reports(self._out, report)
            self._has_page = True
            if not was_stopped:  # a test that never ran may read an earlier reproducer
                self._out.sweep()
        except (OSError, UsageError) as error:
            self._complain(f"The reports could not be written: {error}")
            if os.path.exists(self._out.path / JOURNAL):  # noqa: PTH110 (it never raises)
                folder = shown_path(self._config, self._out.path)
                self._complain(f"To report the stored cases: pytest-tvm merge OUT {folder}")
        if self._options.update_baseline:  # after the reports, which Ctrl-C here must not cost
            self._update_baseline(session, report)
        elif report.gone or any(news_kind(case) == "lost" for case in report.cases):
            self._complain("Coverage was lost. If that is meant, use --tvm-update-baseline.")
        if complaint := coverage_complaint(report, needs_a_case=adds_cases(self._config)):
            self._complain(complaint)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._summary.get(
            "idle_shard"
        ):
            session.exitstatus = pytest.ExitCode.OK
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_around_the_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None]:
        with without_repeats(terminalreporter, self._report):
            yield

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        told = [*self._summary.get("warnings", ()), *self._summary.get("degraded", ())]
        warnings = [f"warning: {printable(each)}" for each in told]
        if not (self._report or self._problems or warnings):
            return
        versions = self._environment
        title = (
            f"TVM {versions['tvm']} against onnxruntime {versions['onnxruntime']}"
            if versions
            else "TVM"
        )
        terminalreporter.section(title)
        for line, colour in closing_lines(self._report) if self._report else ():
            terminalreporter.line(line, **colour)
        if advice := ffi_advice(versions.get("tvm", ""), versions.get("tvm_ffi", "")):
            warnings.append(f"warning: {advice}")
        for line in warnings:
            terminalreporter.line(line, yellow=True)
        for line in self._messages:
            terminalreporter.line(printable(line))
        for problem in self._problems:
            terminalreporter.line(printable_lines(problem), red=True, bold=True)
        if self._has_page:
            page = shown_path(self._config, self._out.path / "report.html")
            terminalreporter.line(f"report: {printable(str(page))}")

    def _add(self, test: str, results: list[Result], reproducers: dict[str, Any]) -> None:
        if attempts := self._attempts.get(test):
            results[0] = msgspec.structs.replace(results[0], failed_attempts=attempts)
        results = [result for result in results if not self._graphs.take(result)]
        self._ids.setdefault(test, set()).update(result.id for result in results)
        self._results.update({result.id: result for result in results})
        try:
            if self._can_store and not self._journal:
                self._out.begin()
                self._journal = Journal(self._out, self._new_report(complete=False))
            for name, files in reproducers.items():
                self._receive_reproducer(name, files)
            for result in map(self._with_places, results):
                self._results[result.id] = result
                if self._can_store and self._journal:
                    self._journal.add(result)
        except (OSError, UsageError) as error:
            self._can_store = False
            self._complain(f"Results could not be stored as they finished: {error}")

    def _set_aside_if_rerun(self, report: pytest.TestReport) -> None:
        """pytest-rerunfailures will run the test again. Its next result tells of this failure."""
        if str(report.outcome) == "rerun":
            results = [self._results.pop(i) for i in sorted(self._ids.pop(report.nodeid, ()))]
            lines = [f"an earlier attempt gave {one_line(r)}" for r in results if r.status.is_red]
            self._attempts[report.nodeid] = self._attempts.get(report.nodeid, []) + lines

    def _recover(self) -> None:
        """Take in the failures that were stored, and whose tests never came to report them."""
        with contextlib.suppress(OSError, UsageError):
            if self._out.is_ours():
                stored = read_report(self._out.path)
                self._environment = self._environment or stored.environment
                for case in stored.cases:
                    if case.status.is_red and case.id.rpartition("::")[0] not in self._attempts:
                        self._results.setdefault(case.id, case)

    def _new_report(self, *, complete: bool) -> Report:
        split = self._summary.get("split", "")
        run = msgspec.structs.replace(self._run, against=self._summary.get("against"))
        return new_report(run, self._environment, split, complete=complete)

    def _make_report(self, *, complete: bool) -> Report:
        tvm = self._environment.get("tvm", "")
        cases = [
            msgspec.structs.replace(case, tvm=tvm) for _, case in sorted(self._results.items())
        ]
        baseline = None if self._options.against else self._baseline
        gone = self._following(baseline).gone(tvm, cases) if baseline else []
        head = self._new_report(complete=complete)
        deleted = baseline.deleted(gone) if baseline else []
        whole = msgspec.structs.replace(
            head, cases=cases, gone=gone, deleted=deleted, generated=self._graphs.total()
        )
        return whole.with_passes_counted()

    def _read_baseline(self, path: Path) -> Baseline:
        return read_baseline(path, may_be_missing=self._options.update_baseline)

    def _following(self, baseline: Baseline) -> Baseline:
        zoo = msgspec.convert(self._summary.get("zoo", {}), dict[str, Listing])
        baseline.follow(self._summary.get("roots", []), zoo)
        return baseline

    def _update_baseline(self, session: pytest.Session, report: Report) -> None:
        path = self._options.baseline
        if not (path and self._environment):
            return
        try:
            with update_lock(path):
                # Read anew: a long run must not undo edits that were made meanwhile.
                baseline = self._following(self._read_baseline(path))
                has_changed = baseline.update(report.cases, self._environment)
            verb = "updated" if has_changed else "nothing to update in"
            self._messages.append(f"{verb} {shown_path(self._config, path)}")
        except (OSError, UsageError) as error:
            self._complain(f"The baseline was not updated: {error}")
        except KeyboardInterrupt:
            self._complain("The update of the baseline was interrupted. The file is whole.")
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _receive_reproducer(self, name: str, files: dict[str, bytes]) -> None:
        name = self._places.setdefault(name, self._out.place_for(name))
        with self._out.lock(Path(name).name):
            if not self._out.wrote(f"{name}/{FILE_NAME}"):
                for relative in sorted(files, key=lambda relative: relative == FILE_NAME):
                    self._out.write(f"{name}/{relative}", files[relative])

    def _with_places(self, result: Result) -> Result:
        def placed(each: _Failure) -> _Failure:
            place = self._places.get(each.reproducer, each.reproducer)
            return msgspec.structs.replace(each, reproducer=place)

        findings, ir = list(map(placed, result.findings)), self._places.get(result.ir, result.ir)
        return msgspec.structs.replace(placed(result), findings=findings, ir=ir)

    def _complain(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.append(problem)
