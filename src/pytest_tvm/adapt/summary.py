"""What `adapt` says of one model at the end."""

from pytest_tvm.adapt.empty_cache import spoiled_cache
from pytest_tvm.adapt.outcome import Blocked, Outcome, Written
from pytest_tvm.adapt.tasks import Task
from pytest_tvm.core.case import Case
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import spelled
from pytest_tvm.core.text import (
    count,
    listed,
    printable,
    printable_lines,
    quoted,
    shell_line,
    shorten,
)
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.models.signature import signature_of

_LISTED = 12


def told(task: Task, outcome: Outcome) -> str:
    if isinstance(outcome, Written):
        return _written(task.case, outcome)
    if isinstance(outcome, Blocked):
        return _blocked(task, outcome)
    return _unverifiable(outcome.verdict)


def _written(case: Case, written: Written) -> str:
    found, ranges = written.found, written.ranges
    trial, frozen = found.trial, found.frozen or {}
    signature = signature_of(trial.original.value)
    before, after = count_nodes(trial.original.value), count_nodes(trial.model.value)
    changed = f"{spelled(found.steps)} ({count(before, 'node')} → {after:,})"
    rows = [("wrote", " and ".join(map(str, written.files)))]
    rows.append(("rewrites", changed if found.steps else "none was needed"))
    if found.frozen is not None:
        rows.append(("frozen", ", ".join(f"{d}={n}" for d, n in frozen.items()) or "the shapes"))
        given = case.shape_sets[0]
        if chosen := [d for d in frozen if d not in given.dims | signature.sizes_in(given.shapes)]:
            rows.append(("", f"the size of {listed(chosen)} was a guess: set yours with --dim"))
    rows += [("symbolic", ", ".join(f"{d} {each}" for d, each in ranges.items()))] * bool(ranges)
    for dim, floor in found.floors.items():
        rows.append(("limit", f"{dim} must be at least {floor}: TVM fails at a smaller size"))
    rows += [("limit", each) for each in written.limits]
    inputs = f"{count(len(trial.samples), 'set')} of inputs"
    if found.verdict.status is Status.PASSED:
        rows.append(("verified", f"TVM gives the original's outputs on {inputs}"))
    elif found.verdict.is_rounding:
        rows.append(("verified", f"no node is wrong on {inputs}, but the outputs differ"))
        rows.append(("", found.verdict.message))
    else:
        rows.append(("compiled", "it compiles, and gives the original's outputs in onnxruntime"))
        rows.append(("not run", "TVM's outputs are unchecked. Name a --device to check them"))
    return _table([*rows, *(("note", note) for note in found.verdict.notes)])


def _blocked(task: Task, blocked: Blocked) -> str:
    """Tells of the attempt with which TVM came furthest."""
    case, attempts, best = task.case, blocked.attempts, blocked.furthest
    verdict, finding = best.verdict, best.verdict.finding
    rows = [("furthest", best.name or "the model as it is")]
    rows.append(("blocked by", f"{verdict.status}: {shorten(verdict.message, 600)}"))
    if finding and finding.whole_sample.edge:
        rows.append(("", f"it fails with {finding.whole_sample.edge.what}"))
    shapes = finding.whole_sample.shapes if finding else verdict.shapes
    rows += [("shapes", " ".join(f"{name}:{shape}" for name, shape in shapes.items()))] * bool(
        shapes
    )
    if finding and finding.seen_in.op:
        rows.append(("culprit", f"{finding.seen_in.op} {quoted(finding.seen_in.node or '')}"))
    if dim := next(filter(None, (spoiled_cache(each.verdict.finding) for each in attempts)), None):
        option = shell_line([f"--dim={dim}=1..2048"])
        rows.append(("", f"a rewrite is wrong on an empty cache. To do without one, add {option}"))
    tried = dict.fromkeys(each.name for each in attempts if each.name and not each.obstacle)
    rows += [("tried", ", ".join(list(tried)[:_LISTED]))] if tried else []
    obstacles = {each.obstacle: None for each in attempts if each.name and each.stage < 0}
    rows += [("not tried", each) for each in list(obstacles)[:_LISTED] if each]
    if finding:
        words = ["pytest", f"--tvm-models={task.source}"]
        words += [f"--tvm-rewrite={spelled(best.steps)}"] * bool(best.steps)
        dims = case.shape_sets[0].dims | case.shape_sets[0].ranges | (best.frozen or {})
        words += [f"--tvm-dim={dim}={size}" for dim, size in dims.items()]
        words += [f"--tvm-{name}={value}" for name, value in case.toolchain.hardware.items()]
        words += [f"--tvm-pipeline={name}" for name in {case.toolchain.pipeline} - {"default"}]
        rows.append(("every fault", shell_line(words)))
    return f"No change was found that makes TVM run it, so nothing was written.\n{_table(rows)}"


def _unverifiable(verdict: Verdict) -> str:
    reason = printable_lines(f"{verdict.status}: {verdict.message}")
    return f"No change to it could be verified, so nothing was written.\n{reason}"


def _table(rows: list[tuple[str, str]]) -> str:
    return "\n".join(f"{label + ':' * bool(label):<14}{printable(text)}" for label, text in rows)
