"""Running cases for pytest items, in whichever process runs the tests."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import CaseUsageError, UsageError
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Result, Status
from pytest_tvm.core.text import printable, shorten
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.engine.engine import Checked, Engine, EngineOptions
from pytest_tvm.isolation.machine import Machine
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.plugin.endings import Seen, ending_of, rejection_of
from pytest_tvm.plugin.folders import out_of
from pytest_tvm.plugin.hooks import has_hooks, hook_comparison, with_hook_inputs
from pytest_tvm.plugin.options import read_options, shown_path, usage_errors
from pytest_tvm.plugin.progress import Display
from pytest_tvm.plugin.recorder import new_report, new_run, recorder_of
from pytest_tvm.plugin.repeats import sum_up_in_a_line
from pytest_tvm.plugin.rerun import rerun_command
from pytest_tvm.plugin.selection import (
    CaseOrder,
    apply_shard,
    planned_case,
    prepare_item,
    uses_fixtures,
)
from pytest_tvm.plugin.shared_facts import facts_of
from pytest_tvm.plugin.startup import process_count, runs_cases, worker_of
from pytest_tvm.report.against import held_to_other_build
from pytest_tvm.report.baseline import Baseline
from pytest_tvm.report.store import Journal, encoded
from pytest_tvm.report.terminal import failure_text, one_line
from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.plan import Model

_NAME = "tvm-harness"
#: For JUnit.
_PROPERTIES = ("tvm_status", "tvm_cause", "tvm_reproducer")


@dataclass
class _Running:
    item: pytest.Item
    results: dict[str, Result] = field(default_factory=dict)
    #: Those that are not on a test report yet.
    unsent: dict[str, Result] = field(default_factory=dict)
    #: The failures that tvm_case.run() gave, and at which the test has not looked.
    unread: dict[str, Result] = field(default_factory=dict)
    #: The case whose outputs in TVM the test has read last.
    seen: Seen | None = None
    #: Whether the user's settings or hooks skipped the case that was checked last.
    is_case_waived: bool = False
    #: Whether a result made pytest skip the test, as against the test's own code.
    is_skipped_by_result: bool = False
    #: Whether xfail_strict fails the present phase of the test, because a known failure is gone.
    is_failed_as_fixed: bool = False


def harness_of(config: pytest.Config) -> "Harness":
    if not config.pluginmanager.hasplugin(_NAME):
        with usage_errors():
            config.pluginmanager.register(Harness(config), _NAME)
    harness = config.pluginmanager.getplugin(_NAME)
    assert isinstance(harness, Harness)
    return harness


class Harness:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.options = options = read_options(config)
        self.facts = facts_of(config)
        self._recorder = None if hasattr(config, "workerinput") else recorder_of(config)
        self.baseline = (
            Baseline(options.baseline, self.facts["baseline"]) if options.baseline else None
        )
        self.out = out_of(config)
        self.catalog = Catalog(self.out.scratch)
        self._display = Display(config)
        machine = Machine(self.out.scratch / "machine", process_count(config))
        pool = Pool(worker_of(config), machine, config.invocation_params.dir, self._display.show)
        self.engine = Engine(
            EngineOptions(
                start=config.invocation_params.dir,
                scratch=self.out.scratch,
                cache_folder=self._cache_folder() if options.cache or options.explore else None,
                use_cache=options.cache,
                reduce_seconds=options.reduce,
                findings=options.findings,
                against=options.against,
                explore_nonfinite=options.explore_nonfinite,
            ),
            pool,
            self.out,
        )
        config.add_cleanup(pool.close)
        config.add_cleanup(self.engine.close)
        self._running: _Running | None = None
        self._order = CaseOrder()
        self._has_begun = False
        self._run = new_run(config, options)
        self._split = ""
        self._against: dict[str, str] | None = None
        self._sent: set[str] = set()

    @property
    def item(self) -> pytest.Item:
        if self._running is None:
            raise pytest.UsageError("A TVM case can run only inside a test.")
        return self._running.item

    def tell_recorder(self, **summary: Any) -> None:
        summary = msgspec.json.decode(encoded(summary))  # plain values, which xdist can send
        if self._recorder:
            self._recorder.take_summary(summary)
        else:
            self.config.workeroutput.setdefault("tvm", {}).update(summary)  # type: ignore[attr-defined]

    def begin(self) -> None:
        if not self._has_begun:
            self.out.begin()
            self._has_begun = True

    def find_rival(self) -> None:
        """Loads the other build, if there is one. That may take an installation."""
        if self.options.against and not self._against:
            self._against = self.engine.rivals_environment

    def check(self, model: Model, case: Case, view: object, *, keep_runs: bool = False) -> Checked:
        """`view` is the case as the hooks see it."""
        # A zoo has no conftest.py of its own, so every one that was loaded applies to it.
        hooks = self.item.ihook if isinstance(self.item, pytest.Function) else self.config.hook
        case = with_hook_inputs(hooks, model, case, view)
        running = self._running
        assert running
        # Hypothesis discards an example that is skipped, and fails a test that has no other.
        running.is_case_waived = case.is_skipped_by_user or case.is_example
        own = hook_comparison(hooks, view, lambda: setattr(running, "is_case_waived", True))
        with self.stopping_on_bad_usage():
            self.begin()
            self._display.begin(case.id)
            self.find_rival()
            if not has_hooks(self.config.hook):
                self.engine.expect(self._order.upcoming(self.item), self._known)
            checked = self.engine.check(model, case, keep_runs=keep_runs, own=own)
            _ = self.engine.environment
        return checked

    @contextlib.contextmanager
    def stopping_on_bad_usage(self) -> Generator[None]:
        try:
            yield
        except CaseUsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except UsageError as error:  # no other case could do better
            self.tell_recorder(error=str(error))
            self.item.session.shouldstop = "TVM cases cannot run"
            pytest.fail("TVM cases cannot run: the reason is at the end.", pytrace=False)

    def conclude(self, checked: Checked, case_id: str) -> Result:
        known = self._known(case_id, checked.verdict)
        with self.stopping_on_bad_usage():
            result = self.engine.conclude(checked, case_id, known, self._announce)
        if result.status.is_skip and self._running:
            is_recorded = (
                bool(known and known.excuses(result.status)) or self.options.update_baseline
            )
            excused = is_recorded or self._running.is_case_waived
            result = msgspec.structs.replace(result, excused=excused)
        return self._keep(result)

    def _known(self, case_id: str, verdict: Verdict) -> Known | None:
        """What the baseline expects. Spare threads ask too."""
        if not self.baseline or (self.config.option.runxfail and verdict.finding):
            return None
        differences = verdict.finding.differences if verdict.finding else ()
        known = self.baseline.recorded(case_id, self.engine.environment["tvm"], differences)
        return known and replace(known, wants_cure=self.options.update_baseline)

    def _announce(self, failure: Result) -> None:
        """Print and store a failure or its cure now: the job may be killed before it ends."""
        assert self._running
        earlier = self._running.results.get(failure.id)
        if earlier and not earlier.provisional:  # Hypothesis is trying a simpler example
            return
        failure = self._keep(failure)
        cures = [f"runs with {each.how or each.name}" for each in failure.remedies]
        self._display.say(f"{failure.id}: {next(iter(cures), shorten(one_line(failure), 200))}")
        run = msgspec.structs.replace(self._run, against=self._against)
        head = new_report(run, self.engine.environment, self._split, complete=False)
        with contextlib.suppress(OSError):  # the recorder meets it too, and says so
            Journal(self.out, head).add(failure)

    def _keep(self, result: Result) -> Result:
        """Hold a result to the baseline, and keep it for the test's next report."""
        assert self._running
        recorded = self.baseline.judge(result, self.engine.environment) if self.baseline else None
        result = (
            held_to_other_build(result, recorded) if self.options.against else recorded or result
        )
        if not (result.status.is_green or result.status is Status.UNCHANGED):
            command = rerun_command(
                self.item, self.options.out, is_known=result.baseline == "known"
            )
            result = msgspec.structs.replace(result, rerun=command)
        self._running.results[result.id] = self._running.unsent[result.id] = result
        return result

    def unused_id(self, stem: str) -> str:
        """For a test that runs several cases under one name."""
        taken = self._running.results if self._running else {}
        names = (stem if number == 1 else f"{stem}#{number}" for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def enforce_unless_read(self, failure: Result) -> None:
        """Has the failure end the test when its function returns, if the test never looks at it."""
        if self._running:
            self._running.unread[failure.id] = failure

    def mark_read(self, result: Result) -> None:
        if self._running and self._running.unread.get(result.id) is result:
            del self._running.unread[result.id]

    def show_outputs(self, seen: Seen) -> None:
        """From here on, a failed check of the test's own is taken to be about those outputs."""
        if self._running:
            self._running.seen = seen

    def enforce(self, result: Result) -> None:
        """End the test the way that the result demands."""
        __tracebackhide__ = True
        is_accepted = self.options.update_baseline and result.is_recordable
        if result.status.is_skip or result.status is Status.UNCHANGED:
            if self._running:
                self._running.is_skipped_by_result = True
            pytest.skip(one_line(result))
        if result.status.is_red:
            if result.baseline == "known" or is_accepted:
                pytest.xfail(one_line(result))
            pytest.fail(
                failure_text(result, shown_path(self.config, self.options.out)), pytrace=False
            )
        is_outdated = result.baseline == "fixed" and not result.other_build
        if is_outdated and not is_accepted and self._is_strict():
            if self._running:
                self._running.is_failed_as_fixed = True
            pytest.fail(
                f"[XPASS(strict)] fixed: {printable('; '.join(result.moved))}\n"
                "Record that with --tvm-update-baseline.",
                pytrace=False,
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            prepare_item(item)
        if not self.options.shard:
            return
        self._split, is_idle = apply_shard(self.config, items, *self.options.shard)
        if is_idle and not self.config.option.collectonly:  # merge must see that this shard ran
            with usage_errors():
                environment = self.engine.environment
            self.tell_recorder(idle_shard=True, environment=environment, split=self._split)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._display.end()  # after Ctrl-C too, or the terminal's cursor stays hidden

    @pytest.hookimpl(wrapper=True)  # so that it also comes before a skip mark takes effect
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._running = _Running(item)
        # pytest-rerunfailures runs the same item again.
        item.user_properties[:] = [p for p in item.user_properties if p[0] not in _PROPERTIES]
        yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            self._enforce_unread()
            raise
        self._enforce_unread()

    def _enforce_unread(self) -> None:
        __tracebackhide__ = True
        if not (running := self._running):
            return
        # A later example of Hypothesis may have taken its place.
        running.results |= running.unread
        running.unsent |= running.unread
        # A known failure ends the test too, so it must not come before a new one.
        for result in sorted(running.unread.values(), key=lambda each: each.baseline == "known"):
            self.enforce(result)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "setup" or not report.passed:
            self._display.end()
        running = self._running
        if not running or not (running.results or planned_case(item) or uses_fixtures(item)):
            return report
        if report.skipped and not (running.is_skipped_by_result or hasattr(report, "wasxfail")):
            for result in [each for each in running.unsent.values() if each.status.is_skip]:
                running.unsent[result.id] = msgspec.structs.replace(result, excused=True)
        is_fix, running.is_failed_as_fixed = running.is_failed_as_fixed, False
        ending = None if is_fix else ending_of(item, call, report, running.results)
        if ending and runs_cases(self.config) and not item.session.shouldstop:
            with contextlib.suppress(UsageError):  # without TVM there is no report to add it to
                if (seen := running.seen) and (rejected := rejection_of(item, call, ending, seen)):
                    ending = self.engine.with_rejected(rejected, seen.case, seen.samples)
                    report.sections.append(("TVM", self._rejection_text(ending)))
                self._keep(msgspec.structs.replace(ending, tvm=self.engine.environment["tvm"]))
        results, running.unsent = list(running.unsent.values()), {}
        report.tvm = self._parcel(results) if results else None  # type: ignore[attr-defined]
        for result in results:
            facts = zip(
                _PROPERTIES, (result.status.value, result.cause, result.reproducer), strict=True
            )
            item.user_properties += [(name, fact) for name, fact in facts if fact]
        report.user_properties = list(item.user_properties)
        sum_up_in_a_line(call, report)
        if results and isinstance(report.longrepr, tuple):  # a skip: point at the case, not here
            path, line, _ = report.location
            report.longrepr = (path, (line or 0) + 1, report.longrepr[2])
        return report

    def _rejection_text(self, result: Result) -> str:
        if not result.reproducer:
            return printable(result.notes[-1])
        folder = shown_path(self.config, self.options.out / result.reproducer).as_posix()
        return f"The model, its inputs and its IR are in {printable(folder)}/"

    def _parcel(self, results: list[Result]) -> dict[str, Any]:
        """What travels to the recorder on a test report."""
        return {
            "environment": self.engine.environment,
            "split": self._split,
            "against": self._against,
            "degraded": sorted(self.engine.warnings),
            "results": encoded(results).decode(),
            "reproducers": self._to_send(results),
        }

    def _to_send(self, results: list[Result]) -> dict[str, dict[str, bytes]]:
        if self.facts["shares_disk"]:
            return {}
        names = {f.reproducer for result in results for f in result.findings if f.reproducer}
        names |= {name for result in results for name in (result.ir, result.reproducer) if name}
        names -= self._sent
        self._sent |= names
        return {
            name: {
                file.relative_to(self.out.path / name).as_posix(): file.read_bytes()
                for file in (self.out.path / name).rglob("*")
                if file.is_file()
            }
            for name in names
        }

    def _cache_folder(self) -> Path | None:
        cache = getattr(self.config, "cache", None)
        try:
            return cache.mkdir("tvm") if cache else None
        except OSError as error:
            self.catalog.warnings.append(
                f"Nothing is cached, since pytest's cache folder cannot be made: {error}. "
                "Choose another with -o cache_dir=FOLDER."
            )
            self.tell_recorder(warnings=list(self.catalog.warnings))
            return None

    def _is_strict(self) -> bool:
        for name in ("strict_xfail", "xfail_strict", "strict"):  # the names vary with pytest
            try:
                if (value := self.config.getini(name)) is not None:
                    return bool(value)
            except ValueError:
                continue
        return False
