"""Taking in results as they finish, and writing the reports. There is one for each run."""

import contextlib
import hashlib
import os
from collections.abc import Generator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.core.result import BaselineFile, Report, Result, Run
from pytest_tvm.core.text import printable
from pytest_tvm.engine.reproducer.record import FILE_NAME
from pytest_tvm.plugin.declare import names_models
from pytest_tvm.plugin.options import read_options, shown_path, usage_errors
from pytest_tvm.plugin.shared_facts import facts_of
from pytest_tvm.report.baseline import read_baseline, update_lock
from pytest_tvm.report.news import news_kind
from pytest_tvm.report.store import JOURNAL, Journal, write_reports
from pytest_tvm.report.terminal import closing_lines, one_line

_NAME = "tvm-recorder"


def recorder_of(config: pytest.Config) -> "Recorder":
    if not config.pluginmanager.hasplugin(_NAME):
        with usage_errors():
            config.pluginmanager.register(Recorder(config), _NAME)
    recorder = config.pluginmanager.getplugin(_NAME)
    assert isinstance(recorder, Recorder)
    return recorder


def _baseline_file(config: pytest.Config, path: Path | None) -> BaselineFile | None:
    if path is None:
        return None
    shown = shown_path(config, path)
    name = shown.name if shown.is_absolute() else shown.as_posix()
    digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
    return BaselineFile(printable(name), digest)


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = options = read_options(config)
        if options.baseline:  # a broken one is refused before anything runs
            read_baseline(options.baseline, may_be_missing=options.update_baseline)
        self._out = OutDir(options.out, facts_of(config)["run_id"])
        config.add_cleanup(self._out.end)
        self._started = datetime.now(UTC).replace(microsecond=0)
        self._baseline_file = _baseline_file(config, options.baseline)
        self._journal: Journal | None = None
        self._results: dict[str, Result] = {}
        self._environment: dict[str, str] = {}
        self._summary: dict[str, Any] = {}
        self._report: Report | None = None
        self._has_page = False
        self._problems: list[str] = []
        self._messages: list[str] = []

    def begin(self) -> None:
        """Clear the last run's results, so that they cannot pass for this one's."""
        with contextlib.suppress(UsageError):  # `take` meets it again, and says so
            self._out.begin()

    def take(self, report: pytest.TestReport) -> None:
        """Other plugins keep reports, so the parcel is taken off."""
        parcel = report.__dict__.pop("tvm")
        is_first = not self._environment
        self._environment = parcel["environment"]
        self.take_summary({"split": parcel["split"]})
        results = msgspec.json.decode(parcel["results"], type=list[Result])
        self._results.update({result.id: result for result in results})
        try:
            if is_first:
                self._out.begin()
                self._journal = Journal(self._out, self._make_report([], complete=False))
            for name, files in parcel["reproducers"].items():
                self._receive_reproducer(name, files)
            for result in results if self._journal else ():
                self._journal.add(result)  # type: ignore[union-attr]
        except (OSError, UsageError) as error:
            self._journal = None
            self._complain(f"Results could not be stored as they finished: {error}")

    def take_summary(self, summary: dict[str, Any]) -> None:
        """What a process that collected tests knows of the whole run."""
        self._summary |= {key: value for key, value in summary.items() if value}

    # The innermost wrapper, so that it ends before the terminal's asks for the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        yield
        if error := self._summary.get("error"):
            self._complain(error)
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        self._environment = self._environment or self._summary.get("environment", {})
        if not self._environment:
            return
        was_stopped = (
            session.exitstatus in (2, 3, 4)
            or session.shouldfail
            or session.shouldstop
            or self._summary.get("lost_worker")
        )
        report = self._make_report(list(self._results.values()), complete=not was_stopped)
        self._report = report = self._with_baseline(report)
        try:
            self._out.begin()
            write_reports(self._out, report)
            self._has_page = True
        except (OSError, UsageError) as error:
            self._complain(f"The reports could not be written: {error}")
            if os.path.exists(self._out.path / JOURNAL):  # noqa: PTH110 (it never raises)
                folder = shown_path(self._config, self._out.path)
                self._complain(f"To report the stored cases: pytest-tvm merge OUT {folder}")
        self._refuse_an_empty_green(report)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._summary.get(
            "idle_shard"
        ):
            session.exitstatus = pytest.ExitCode.OK
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        warnings = [f"warning: {printable(each)}" for each in self._summary.get("warnings", ())]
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
            terminalreporter.line(line)
        for problem in self._problems:
            terminalreporter.line(problem, red=True, bold=True)
        if self._has_page:
            terminalreporter.line(
                f"report: {shown_path(self._config, self._out.path / 'report.html')}"
            )

    def _make_report(self, results: list[Result], *, complete: bool) -> Report:
        options, environment = self._options, self._environment
        matrix = options.matrix + self._summary.get("split", "")
        run = Run(
            environment=environment,
            shard=options.shard,
            matrix=matrix,
            complete=complete,
            started=self._started,
            baseline=self._baseline_file,
        )
        return Report(
            environment=environment, runs=[run], cases=sorted(results, key=lambda r: r.id)
        )

    def _with_baseline(self, report: Report) -> Report:
        options = self._options
        if options.baseline is None:
            return report
        path, updates = options.baseline, options.update_baseline
        try:
            with update_lock(path) if updates else contextlib.nullcontext():
                # Read again: a long run must not undo edits that were made meanwhile.
                baseline = read_baseline(path, may_be_missing=updates)
                zoo = (self._summary.get("roots", []), self._summary.get("planned", {}))
                gone = baseline.gone(self._environment["tvm"], *zoo, report.cases)
                report = msgspec.structs.replace(report, gone=gone)
                if updates:
                    has_changed = baseline.update(report.cases, gone, self._environment)
                    verb = "updated" if has_changed else "nothing to update in"
                    self._messages.append(f"{verb} {shown_path(self._config, path)}")
                elif gone or any(news_kind(case) == "lost" for case in report.cases):
                    self._complain(
                        "Coverage was lost. If that is meant, use --tvm-update-baseline."
                    )
        except (OSError, UsageError) as error:
            self._complain(f"The baseline was not updated: {error}" if updates else str(error))
        return report

    def _refuse_an_empty_green(self, report: Report) -> None:
        cases = report.cases
        if names_models(self._config) and cases and all(case.status.is_skip for case in cases):
            self._complain(
                "Every selected case was skipped, so nothing was checked. "
                f"{printable(cases[0].id)} is {one_line(cases[0])}"
            )

    def _receive_reproducer(self, name: str, files: dict[str, bytes]) -> None:
        with self._out.lock(Path(name).name):
            if not self._out.wrote(f"{name}/{FILE_NAME}"):
                for relative in sorted(files, key=lambda relative: relative == FILE_NAME):
                    self._out.write(f"{name}/{relative}", files[relative])

    def _complain(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.append(problem)
