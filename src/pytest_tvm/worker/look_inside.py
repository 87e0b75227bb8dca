"""After a pass: which nodes were shown to be right, and trials for those that may not be."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto

from pytest_tvm.backends.builds import Builds
from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.backends.tvm_error import TvmError
from pytest_tvm.core.case import Values
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.inside import Cover, Inside, Lead
from pytest_tvm.core.jobs import LookInside
from pytest_tvm.core.marker import marker
from pytest_tvm.core.text import count, quoted
from pytest_tvm.core.trial import Sample, shapes_of
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.judging.in_worker.hidden import uncover
from pytest_tvm.judging.in_worker.sighting import Watchlist
from pytest_tvm.models.cutting import Cutter, ancestors, data_dependent, exposing, lifted
from pytest_tvm.models.graph import all_nodes, constants_of, fed_inputs, label_of, reads, writes
from pytest_tvm.models.weights import array_of
from pytest_tvm.worker.prepare.variations import trial_of

_DO_NO_WORK = ("Constant", "Identity")
#: Fewer compile faster than one more trial is made.
_NODES_WORTH_CUTTING = 20


class Looker:
    """Keeps what it learned of the last model, since its opsets and examples follow each other."""

    def __init__(self, builds: Builds) -> None:
        self._builds = builds
        self._watchlist: tuple[object, Watchlist] | None = None
        self._clean: tuple[object, Inside] | None = None

    def look_inside(self, job: LookInside) -> Inside:
        trial, model = job.trial, job.trial.model.value
        outputs = [o.name for o in model.graph.output if o.name not in trial.output_tolerances]
        samples = {
            index: each
            for index, each in enumerate(trial.samples)
            if each.computed is not None and not (each.edge and each.edge.is_only_noted)
        }
        if not (samples and outputs):  # the outputs are all that there is to go by
            return Inside(
                min(len(model.graph.output), len(model.graph.node)) or 1, len(model.graph.node) or 1
            )
        # Another opset that imports to the same module has the same nodes to be wrong in.
        build = self._builds.kept_for(trial, trial.samples[-1])
        key = build, trial.data.path.name, outputs
        if build and self._clean and self._clean[0] == key:
            return self._clean[1]
        largest = max(samples.values(), key=lambda s: sum(map(math.prod, s.shapes.values())))
        subject = trial.model.path.name, outputs, largest.shapes
        if not self._watchlist or self._watchlist[0] != subject:
            self._watchlist = None  # free its session first
            self._watchlist = subject, Watchlist(model, outputs, largest)
        inside = self._look(job, self._watchlist[1], outputs, samples)
        self._clean = None if inside.leads else (key, inside)
        return inside

    def _look(
        self, job: LookInside, watchlist: Watchlist, outputs: list[str], samples: dict[int, Sample]
    ) -> Inside:
        trial, unshown = job.trial, set(watchlist.names if watchlist.has_inner_values else ())
        for index, sample in samples.items() if unshown else ():
            with contextlib.suppress(RefusalError, TvmError):  # its nodes then stay unshown
                marker.sample(index)
                sighted = self._builds.get(trial, sample).sighted(trial, index)
                marker.stage("reference")
                sighting = watchlist.sight(sample, sighted)
                unjudged = set(sighting.unseen)
                if sighting.unseen:
                    found = uncover(trial, index, outputs, watchlist, sighting.unseen, self._builds)
                    if found.showing:
                        return Inside(0, 1, _leads_to(*found.showing, job, index))
                    unjudged = found.unjudged
                unshown &= unjudged | sighting.blank
        nodes = watchlist.nodes
        missed = [node for node in nodes if not unshown.isdisjoint(writes(node))]
        notes = [f"a fault in {_listed(missed)} might not have shown"] if missed else []
        inside = Inside(max(len(nodes), 1) - len(missed), max(len(nodes), 1), notes=tuple(notes))
        return _with_branches(inside, job, [n for n in nodes if n.op_type == "If"], samples)


def _leads_to(cover: Cover, model: ModelProto, job: LookInside, index: int) -> tuple[Lead, ...]:
    """The model's last output shows the fault. What feeds that is tried first, if it is little."""
    trial, graph = job.trial, model.graph
    sample, models = trial.samples[index], [model]
    feeds = [sample.feed, *(each.feed for each in trial.samples[:2] if each is not sample)]
    nodes = [graph.node[each] for each in ancestors(graph, [graph.output[-1].name])]
    is_little = cover is Cover.GATE and len(graph.node) - len(nodes) > _NODES_WORTH_CUTTING
    if is_little and (part := Cutter(model).cut(nodes, sample.feed)):
        models.insert(0, part[0])
    leads = []
    for each in models:
        own = [{value.name: feed[value.name] for value in fed_inputs(each.graph)} for feed in feeds]
        leads.append(Lead(cover, trial_of(trial, job.folder, each, own), index))
    return tuple(leads)


def _with_branches(
    inside: Inside, job: LookInside, ifs: list[NodeProto], samples: dict[int, Sample]
) -> Inside:
    """Adds a trial for each branch that some input could take, fed with what reaches its If."""
    if not ifs:
        return inside
    marker.stage("reference")
    model = job.trial.model.value
    made = {name for node in model.graph.node for name in writes(node)}
    needed = dict.fromkeys(name for node in ifs for name in reads(node) if name in made)
    try:
        reference = Reference(exposing(model, needed))
        runs = {index: s.feed | reference.run(s.feed) for index, s in samples.items()}
    except RefusalError:
        runs = {}
    undecided = data_dependent(model.graph, through_shapes=job.trial.shape_mode == "dynamic")
    for node, is_then, branch in _branches(ifs):
        taking = {i: run for i, run in runs.items() if _is_true(node, run, job) == is_then}
        working = [each for each in all_nodes(branch) if each.op_type not in _DO_NO_WORK]
        if not working or not (taking or node.input[0] in undecided):
            continue
        inside = replace(inside, total=inside.total + len(working))
        if taking and len(working) == 1:  # its result is the If's
            inside = replace(inside, shown=inside.shown + 1)
        elif lead := _branch_alone(job, node, branch, taking or runs):
            cover = Cover.TAKEN_BRANCH if taking else Cover.UNTAKEN_BRANCH
            lead = replace(lead, cover=cover, nodes=len(working))
            inside = replace(inside, leads=(*inside.leads, lead))
        elif not taking:
            note = f"one branch of If {quoted(label_of(node))} was not taken, and cannot run alone"
            inside = replace(inside, notes=(*inside.notes, note))
    return inside


def _branches(ifs: list[NodeProto]) -> Iterator[tuple[NodeProto, bool, GraphProto]]:
    for node in ifs:
        yield from ((node, each.name == "then_branch", each.g) for each in node.attribute)


def _is_true(node: NodeProto, values: Values, job: LookInside) -> bool:
    name = node.input[0]
    if name in values:
        return bool(values[name].all())
    return bool(array_of(constants_of([job.trial.model.value.graph])[name]).all())


def _branch_alone(
    job: LookInside, node: NodeProto, branch: GraphProto, runs: dict[int, Values]
) -> Lead | None:
    """With frozen dims, on the first of these runs that suits it and the others of its shapes."""
    trial, model = job.trial, job.trial.model.value
    constants = set(reads(node)) - data_dependent(model.graph, through_shapes=False)
    if trial.toolchain.is_slow_to_repeat:
        return None
    for index, values in runs.items():
        part = Cutter(model).cut([node], values, as_constants=constants)
        if part is None:
            return None
        alone = lifted(part[0], 0, branch)
        feeds = ({name: run[name] for name in part[1]} for i, run in runs.items() if i >= index)
        alike = [feed for feed in feeds if shapes_of(feed) == shapes_of(part[1])]
        for chosen in (alike, alike[:1]):
            with contextlib.suppress(InvalidModelError, NoVerdictError):
                like = replace(trial, shape_mode="static")
                return Lead(Cover.UNTAKEN_BRANCH, trial_of(like, job.folder, alone, chosen), index)
    return None


def _listed(nodes: list[NodeProto]) -> str:
    first = f"{nodes[0].op_type} {quoted(label_of(nodes[0]))}"
    return f"{first} or {count(len(nodes) - 1, 'other node')}" if nodes[1:] else first
