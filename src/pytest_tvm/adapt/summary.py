"""What `adapt` says of one model at the end."""

from collections.abc import Mapping

from pytest_tvm.adapt.destination import Published
from pytest_tvm.adapt.empty_cache import spoiled_cache
from pytest_tvm.adapt.outcome import Blocked, Outcome, Written
from pytest_tvm.adapt.search import Attempt
from pytest_tvm.adapt.sizes import FrozenDim, Source
from pytest_tvm.adapt.tasks import Task
from pytest_tvm.core.chain import Chain
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import spelled
from pytest_tvm.core.text import (
    count,
    listed,
    percent,
    printable,
    printable_lines,
    quoted,
    shell_line,
    shorten,
)
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.models.compare import describe
from pytest_tvm.models.graph import count_nodes

_LISTED = 12
#: Each has a label, which may be empty, and a text.
Rows = list[tuple[str, str]]


def told(task: Task, outcome: Outcome) -> str:
    if isinstance(outcome, Written):
        return _written(outcome)
    if isinstance(outcome, Blocked):
        return _blocked(task, outcome)
    return _unverifiable(outcome.verdict)


def _written(written: Written) -> str:
    found, ranges = written.found, written.ranges
    trial = found.trial
    before, after = count_nodes(trial.original.value), count_nodes(trial.model.value)
    changed = f"{spelled(found.steps)} ({count(before, 'node')} → {after:,})"
    rows = _files(written.files)
    rows += [("split", _division(found.chain))] if found.chain else []
    rows.append(("rewrites", changed if found.steps else "none was needed"))
    if found.frozen is not None:
        rows += _frozen(written.frozen)
    rows += [("symbolic", ", ".join(f"{d} {each}" for d, each in ranges.items()))] * bool(ranges)
    for dim, floor in found.floors.items():
        rows.append(("limit", f"{dim} must be at least {floor}: TVM fails at a smaller size"))
    rows += [("limit", each) for each in written.limits]
    return _table([*rows, *_verification(found), *(("note", n) for n in found.verdict.notes)])


def _files(files: Published) -> Rows:
    rows: Rows = []
    for part, paths in files.parts.items():
        runner = f", for {'TVM' if part == 'tvm' else 'onnxruntime'}" * (len(files.parts) > 1)
        rows.append(("" if rows else "wrote", " and ".join(map(str, paths)) + runner))
    rows += [("removed", f"{path}, of an earlier split") for path in files.removed]
    return rows + [("warning", f"{path} is no part of this output") for path in files.strangers]


def _division(chain: Chain, verb: str = "gets") -> str:
    split, nodes = chain.split, chain.whole.model.value.graph.node
    operators = ", ".join(dict.fromkeys(nodes[index].op_type for index in split.blocked))
    return f"TVM {verb} {percent(split.share)} of the work, and onnxruntime runs {operators}"


def _frozen(dims: Mapping[str, FrozenDim]) -> Rows:
    rows = [("frozen", ", ".join(f"{d}={each.size}" for d, each in dims.items()) or "the shapes")]
    for node in dict.fromkeys(each.culprit for each in dims.values() if each.culprit):
        names = listed([dim for dim, each in dims.items() if each.culprit == node])
        rows.append(("", f"TVM fails in {node.op} {quoted(node.node or '')} with {names} symbolic"))
    for source in (Source.STORED, Source.DECLARED, Source.GUESS):
        if chosen := [dim for dim, each in dims.items() if each.source is source]:
            rows.append(("", f"the size of {listed(chosen)} {source.value}: set yours with --dim"))
    return rows


def _verification(found: Attempt) -> Rows:
    verdict, inputs = found.verdict, f"{count(len(found.whole.samples), 'set')} of inputs"
    if verdict.status is not Status.PASSED and not verdict.is_rounding:
        return [
            ("compiled", "it compiles, and gives the original's outputs in onnxruntime"),
            ("not run", "TVM's outputs are unchecked. Name a --device to check them"),
        ]
    if found.joined and (rounded := found.joined.rounded):
        differ = f"on {len(rounded)} the parts after TVM's turn its rounding into other outputs"
        return [
            ("verified", f"no node is wrong on {inputs}, but {differ}"),
            ("", describe([rounded[0]])),
        ]
    if found.joined and not verdict.is_rounding:
        return [("verified", f"the parts together give the original's outputs on {inputs}")]
    if verdict.is_rounding:
        return [
            ("verified", f"no node is wrong on {inputs}, but the outputs differ"),
            ("", verdict.message),
        ]
    return [("verified", f"TVM gives the original's outputs on {inputs}")]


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
    if blocked.offer and (chain := blocked.offer.chain):
        frozen = f", with {listed(sizes)} frozen" if (sizes := blocked.offer.frozen) else ""
        division = _division(chain, "gets" if blocked.offer.works else "may get")
        rows.append(("way out", f"add --split. Then {division}{frozen}"))
    if blocked.no_part:
        rows.append(("no split", shorten(blocked.no_part.message, 600)))
    return f"No change was found that makes TVM run it, so nothing was written.\n{_table(rows)}"


def _unverifiable(verdict: Verdict) -> str:
    reason = printable_lines(f"{verdict.status}: {verdict.message}")
    return f"No change to it could be verified, so nothing was written.\n{reason}"


def _table(rows: Rows) -> str:
    return "\n".join(f"{label + ':' * bool(label):<14}{printable(text)}" for label, text in rows)
