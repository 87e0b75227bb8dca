"""Running cases for pytest items, in whichever process runs the tests."""

import contextlib
import sys
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import CaseUsageError, UsageError
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Result, Status
from pytest_tvm.core.text import printable
from pytest_tvm.engine.engine import Checked, Engine, EngineOptions
from pytest_tvm.engine.explain import Known
from pytest_tvm.plugin.hooks import hook_comparison, with_hook_inputs
from pytest_tvm.plugin.options import read_options, rerun_command, shown_path, usage_errors
from pytest_tvm.plugin.recorder import recorder_of
from pytest_tvm.plugin.selection import apply_shard, prepare_item
from pytest_tvm.plugin.shared_facts import facts_of
from pytest_tvm.plugin.startup import process_count, worker_of
from pytest_tvm.report.baseline import Baseline
from pytest_tvm.report.terminal import failure_text, one_line
from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.plan import Model

_NAME = "tvm-harness"
_PROGRESS_SECONDS = 10


@dataclass
class _Running:
    item: pytest.Item
    results: dict[str, Result] = field(default_factory=dict)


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
        self._baseline = (
            Baseline(options.baseline, self.facts["baseline"]) if options.baseline else None
        )
        self.out = OutDir(options.out, self.facts["run_id"])
        if not self.facts["shares_disk"]:
            self.out = OutDir(self.out.scratch / "results", self.facts["run_id"])
            config.add_cleanup(self.out.end)
        self.catalog = Catalog(self.out.scratch)
        cache = getattr(config, "cache", None)
        needs_memory = cache and (options.cache or options.explore)
        self.engine = Engine(
            EngineOptions(
                start=config.invocation_params.dir,
                scratch=self.out.scratch,
                memory=cache.mkdir("tvm") if cache and needs_memory else None,
                use_cache=options.cache,
                reduce_seconds=options.reduce,
                explore_nonfinite=options.explore_nonfinite,
                processes=process_count(config),
            ),
            worker_of(config),
            self.out,
            self._show_progress,
        )
        config.add_cleanup(self.engine.close)
        self._running: _Running | None = None
        self._has_begun = False
        self._split = ""
        self._sent: set[str] = set()
        self._quiet_since = time.monotonic()

    @property
    def item(self) -> pytest.Item:
        if self._running is None:
            raise pytest.UsageError("A TVM case can run only inside a test.")
        return self._running.item

    def tell_recorder(self, **summary: Any) -> None:
        if self._recorder:
            self._recorder.take_summary(summary)
        else:
            self.config.workeroutput.setdefault("tvm", {}).update(summary)  # type: ignore[attr-defined]

    def begin(self) -> None:
        if not self._has_begun:
            self.out.begin()
            self._has_begun = True

    def check(self, model: Model, case: Case, view: object, *, keep_runs: bool = False) -> Checked:
        """`view` is the case as the hooks see it."""
        self._quiet_since = time.monotonic()
        # A zoo has no conftest.py of its own, so every one that was loaded applies to it.
        hooks = self.item.ihook if isinstance(self.item, pytest.Function) else self.config.hook
        case = with_hook_inputs(hooks, model, case, view)
        own = hook_comparison(hooks, view)
        try:
            self.begin()
            checked = self.engine.check(model, case, keep_runs=keep_runs, own=own)
            _ = self.engine.environment
        except CaseUsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except UsageError as error:  # no other case could do better
            self.tell_recorder(error=str(error))
            self.item.session.shouldstop = "TVM cases cannot run"
            pytest.fail("TVM cases cannot run: the reason is at the end.", pytrace=False)
        return checked

    def conclude(self, checked: Checked, case_id: str) -> Result:
        baseline, environment = self._baseline, self.engine.environment

        recorded = baseline.recorded(case_id, environment["tvm"]) if baseline else None
        known = Known(*recorded) if recorded and not self.config.option.runxfail else None
        result = self.engine.conclude(checked, case_id, known)
        result = baseline.judge(result, environment) if baseline else result
        if result.status is not Status.PASSED:
            rerun = rerun_command(self.item, is_known=result.baseline == "known")
            result = msgspec.structs.replace(result, rerun=rerun)
        assert self._running
        self._running.results[result.id] = result
        return result

    def unused_id(self, stem: str) -> str:
        """For a test that runs several cases under one name."""
        taken = self._running.results if self._running else {}
        names = (stem if number == 1 else f"{stem}#{number}" for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def enforce(self, result: Result) -> None:
        """End the test the way that the result demands."""
        __tracebackhide__ = True
        is_accepted = self.options.update_baseline and result.status is not Status.PLUGIN_ERROR
        if result.status.is_skip:
            pytest.skip(one_line(result))
        if result.status.is_red:
            if result.baseline == "known" or is_accepted:
                pytest.xfail(one_line(result))
            pytest.fail(
                failure_text(result, shown_path(self.config, self.options.out)), pytrace=False
            )
        if result.baseline == "fixed" and not is_accepted and self._is_strict():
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._running = _Running(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        results = list(self._running.results.values()) if self._running else []
        if self._running:
            self._running.results.clear()
        for result in results:
            facts = {
                "status": result.status.value,
                "cause": result.cause,
                "reproducer": result.reproducer,
            }
            item.user_properties += [
                (f"tvm_{name}", value) for name, value in facts.items() if value
            ]
        report = yield
        if results:
            if isinstance(report.longrepr, tuple):  # a skip: point at the case, not at this file
                report.longrepr = (
                    report.location[0],
                    (report.location[1] or 0) + 1,
                    report.longrepr[2],
                )
            report.tvm = {  # type: ignore[attr-defined]
                "environment": self.engine.environment,
                "split": self._split,
                "results": msgspec.json.encode(results).decode(),
                "reproducers": self._to_send(results),
            }
            if self._recorder:
                self._recorder.take(report)
        return report

    def _to_send(self, results: list[Result]) -> dict[str, dict[str, bytes]]:
        if self.facts["shares_disk"]:
            return {}
        names = {result.reproducer for result in results if result.reproducer} - self._sent
        self._sent |= names
        return {
            name: {
                file.relative_to(self.out.path / name).as_posix(): file.read_bytes()
                for file in (self.out.path / name).rglob("*")
                if file.is_file()
            }
            for name in names
        }

    def _is_strict(self) -> bool:
        for name in ("strict_xfail", "xfail_strict", "strict"):  # the names vary with pytest
            try:
                if (value := self.config.getini(name)) is not None:
                    return bool(value)
            except ValueError:
                continue
        return False

    def _show_progress(self, text: str) -> None:
        if (
            time.monotonic() - self._quiet_since < _PROGRESS_SECONDS
            or self.config.option.verbose < 0
        ):
            return
        self._quiet_since = time.monotonic()
        capture = self.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            # An xdist worker's stdout leads nowhere.
            print(f"\n  {printable(text)} ", end="", file=sys.stderr, flush=True)
