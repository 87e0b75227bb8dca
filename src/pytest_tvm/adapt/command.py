"""`pytest-tvm adapt`: from a model that TVM does not run to a verified file that it does."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_tvm.adapt import summary
from pytest_tvm.adapt.output import Output
from pytest_tvm.adapt.ranges import beyond_the_original, verified_ranges
from pytest_tvm.adapt.search import Attempt, RewriteSearch
from pytest_tvm.core.case import Case, ShapeSet
from pytest_tvm.core.errors import InvalidModelError, SourceError, UsageError
from pytest_tvm.core.jobs import CheckToolchain, Prepare
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import Progress, listed
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.trial import store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.isolation.client import Worker, WorkerDiedError
from pytest_tvm.isolation.machine import Machine, cores_each
from pytest_tvm.isolation.pool import Pool
from pytest_tvm.judging.downloaded_tolerance import held_to, noting_downloaded_tolerance
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.loading import load_model
from pytest_tvm.models.signature import signature_of
from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.labels import is_hub_source, label_sources, local_path
from pytest_tvm.zoo.plan import refuse_unusable
from pytest_tvm.zoo.settings import Layer, Settings

#: If the written file fails on fresh inputs, the search starts again with those too.
_ROUNDS = 3
#: What tvm-zoo.toml may multiply a model's cases by does not apply here.
_ONE_CASE = Settings(
    opsets=["native"], shape_modes=["dynamic"], pipelines=["default"], rewrites=["none"], skip=False
)


def adapt(
    source: str,
    out: Path,
    options: Sequence[Layer],
    *,
    freeze: bool,
    force: bool,
    progress: Progress,
) -> tuple[bool, str]:
    """Gives whether a file was written, and what to tell the user."""
    with tempfile.TemporaryDirectory() as unpacked:
        case = _plan(source, options, Path(unpacked))
        output = Output(out, case.path, _origin(source, case), force)
        try:
            output.refuse_unsafe()
        except InvalidModelError as error:
            raise UsageError(f"{source}: {error}") from None
        if freeze and (varied := _varied_dims(case)):
            raise UsageError(
                f"--freeze needs one size for each dim, but {listed(varied)} has more."
            )
        with output.staging_folder() as staging, _judge(Path(unpacked), progress) as judge:
            adapter = _Adapter(judge, case, output, staging)
            try:
                found = adapter.run(freeze=freeze)
            except NoVerdictError as error:
                if error.verdict.status is Status.INVALID_MODEL:
                    raise UsageError(f"{source}: {error.verdict.message}") from None
                return False, summary.unverifiable(error.verdict)
            if found is None:
                return False, summary.blocked(source, case, adapter.attempts)
            limits = beyond_the_original(judge, found.trial, judge.scratch / "adapt")
            ranges = verified_ranges(found)
            files = output.publish(staging, {} if case.toolchain.only_compiles else ranges)
            return True, summary.written(files, case, found, ranges, limits)


@contextlib.contextmanager
def _judge(scratch: Path, progress: Progress) -> Iterator[Judge]:
    with contextlib.closing(Worker(Path.cwd(), cores_each(1))) as worker:
        pool = Pool(worker, Machine(scratch / "machine", 1), Path.cwd(), progress)
        with contextlib.closing(pool):
            if warning := worker.warning:
                progress(f"warning: {warning}")
            yield Judge(pool)


def _origin(source: str, case: Case) -> str:
    """The model's path, however it was typed. For a model in an archive, the archive's."""
    if is_hub_source(source):
        return source
    given = local_path(source, Path.cwd())
    path = case.path if case.path.is_relative_to(given) else given
    return str(path.parent.resolve() / path.name)


def _plan(source: str, options: Sequence[Layer], scratch: Path) -> Case:
    """With the settings of the tvm-zoo.toml beside the model, as its cases have them."""
    catalog, here = Catalog(scratch), Path.cwd()
    try:
        zoo = catalog.find([source], label_sources([source], here, here), here)
    except SourceError as error:
        raise UsageError(error.problem) from None
    if len(zoo.models) != 1:
        raise UsageError(f"{source} holds {len(zoo.models)} models. Name one of them.")
    for layer in options:
        refuse_unusable(layer, zoo.models)
    above = [Layer(_ONE_CASE, "adapt"), *options]
    [(_, [case, *_])] = catalog.plan(zoo, [], above, {"toolchain": Toolchain(is_bare=True)})
    if case.settled:
        raise UsageError(f"{source}: {case.settled[1]}")
    return replace(case, shape_mode="dynamic", measure=False)


def _varied_dims(case: Case) -> list[str]:
    """Those that were given several sizes or a range, which must therefore stay symbolic."""
    signature, sizes = signature_of(load_model(case.path)), dict[str, set[int]]()
    for each in case.shape_sets:
        given = signature.sizes_in(each.shapes) | {dim: {n} for dim, n in each.dims.items()}
        for dim, more in given.items():
            sizes.setdefault(dim, set()).update(more)
    ranges = [dim for dim, each in case.shape_sets[0].ranges.items() if each.low != each.high]
    return ranges + [d for d, each in sizes.items() if len(each) > 1 and len(case.shape_sets) > 1]


class _Adapter:
    """Searches, writes the result to `staging`, and verifies that file."""

    def __init__(self, judge: Judge, case: Case, output: Output, staging: Path) -> None:
        self._judge = judge
        self._case = case
        self._output = output
        self._staging = staging
        self._scratch = judge.scratch / "adapt"
        # A dim's one size is for freezing it. If it stays symbolic, its edges must work too.
        first, varied = case.shape_sets[0], _varied_dims(case)
        listed = dict.fromkeys((dim for dim in varied if dim not in first.ranges), 0)
        opened = replace(case, shape_sets=(ShapeSet(listed, ranges=first.ranges),))
        self._search = RewriteSearch(judge, opened, self._scratch, judge.tell, preferred=first.dims)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        return self._search.attempts

    def run(self, *, freeze: bool) -> Attempt | None:
        self._check_toolchain()
        self._judge.tell("finding inputs, and running onnxruntime")
        trial = self._judge.make(
            Prepare(self._case, self._scratch, keeps_defaults=True, needs_reference=True)
        )
        search, at = self._search, trial.samples[0]
        start = Attempt(trial)
        if freeze:
            start = search.frozen(trial, at, signature_of(trial.model.value).dims)
        start = replace(start, trial=search.resampled(start))
        for number in range(_ROUNDS):
            self._judge.tell("trying the model as it is" if not freeze else "trying frozen dims")
            start = search.examined(start)
            found: Attempt | None = start
            if not start.works:
                found = search.mend(start, at, _varied_dims(self._case))
            if found is None:
                return None
            found = search.without_needless_steps(start, found, at)
            verified = self._verified(found, seed=2 + number)
            if verified.works:
                return verified
            if not verified.verdict.finding:
                return None
            failing = verified.verdict.finding.whole_sample
            usual = [each for each in start.trial.samples if not each.edge]
            samples = [*usual, failing, *(each for each in start.trial.samples if each.edge)]
            data = store(replace(start.trial.data.value, samples=samples), self._scratch)
            start = replace(start, trial=replace(start.trial, data=data))
        return None

    def _verified(self, found: Attempt, seed: int) -> Attempt:
        self._judge.tell("verifying the written file on fresh inputs")
        staged = self._output.stage(found.trial.model.value, self._staging)
        written = store(load_model(staged), self._scratch / f"written-{seed}")
        trial = replace(self._search.resampled(found, seed, is_thorough=True), model=written)
        verified = self._search.examined(replace(found, trial=trial))
        verdict = noting_downloaded_tolerance(
            self._case, verified.verdict, lambda case: self._judge.examine(held_to(trial, case))
        )
        return replace(verified, verdict=verdict)

    def _check_toolchain(self) -> None:
        try:
            reason = self._judge.ask(CheckToolchain(self._case.toolchain))
        except WorkerDiedError as died:
            reason = f"loading the target crashed: {died.log}"
        if reason:
            raise UsageError(f"Nothing could be verified here: {reason}")
