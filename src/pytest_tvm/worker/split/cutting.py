"""Cutting a trial into the parts of a split, and carrying its samples as far as TVM's part."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from onnx import ModelProto, ValueInfoProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import Reference
from pytest_tvm.core.case import Values
from pytest_tvm.core.chain import Chain, Side, Split
from pytest_tvm.core.jobs import CutChain
from pytest_tvm.core.marker import marker
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Sample, store
from pytest_tvm.core.verdict import NoVerdictError
from pytest_tvm.models.cutting import Cutter, declare
from pytest_tvm.models.graph import reads, writes
from pytest_tvm.worker.split.crossing import Crossing, Dims, crossing, is_numeric
from pytest_tvm.worker.split.imposed import fed


def cut_chain(job: CutChain) -> Chain | frozenset[int]:
    marker.stage("reference")
    try:
        return _cut(job)
    except RefusalError as refusal:
        reason = f"onnxruntime cannot run its parts: {shorten(str(refusal), 300)}"
        raise NoVerdictError(Status.NO_REFERENCE, reason) from None


def _cut(job: CutChain) -> Chain | frozenset[int]:
    whole, split, model = job.trial, job.split, job.trial.model.value
    parts, sides = _Parts(model, split), dict[Side, ModelProto]()
    samples = [each for each in whole.samples if not (each.edge and each.edge.is_only_noted)]
    crossed = Crossing([(each, each.feed) for each in samples], [{} for _ in samples], [], {})
    if split.before:
        before = parts.cut(split.before, samples[0].feed)
        crossed = crossing(model, before, samples)
        sides["before"] = parts.typed(before, crossed.carried[0][1])
    values, dims = crossed.carried[0][1], crossed.dims
    # A value has no dims if its rank varies.
    if unfit := [n for n in parts.entering if n not in dims or not is_numeric(values[n])]:
        return parts.reading(unfit)
    part = parts.cut(split.tvm, values, dims)
    _name_dims(part, dims)
    own = _samples_of(part, crossed)
    values = values | own[0].expected
    if unfit := [name for name in own[0].expected if not is_numeric(values[name])]:
        return parts.writing(unfit)
    if split.after:
        sides["after"] = parts.last(values)
    data, stored = whole.data.value, store(parts.typed(part, values), job.folder)
    refused = dict.fromkeys(data.refused)  # what reaches TVM's part at those sizes is not known
    own_data = replace(data, samples=own, random_outputs=set(), refused=refused)
    whole_data = replace(data, samples=[sample for sample, _ in crossed.carried])
    return Chain(
        split,
        replace(whole, data=store(whole_data, job.folder)),
        replace(whole, model=stored, original=stored, data=store(own_data, job.folder)),
        {side: store(each, job.folder) for side, each in sides.items()},
        store(crossed.draws, job.folder),
    )


def _name_dims(part: ModelProto, dims: Dims) -> None:
    """An input's unnamed dim gets the name that it has at the cut, so TVM knows them for one."""
    for each in part.graph.input:
        for axis, dim in zip(
            each.type.tensor_type.shape.dim, dims.get(each.name, ()), strict=False
        ):
            if isinstance(dim, str) and not axis.dim_param and axis.dim_value <= 0:
                axis.dim_param = dim


def _samples_of(part: ModelProto, crossed: Crossing) -> list[Sample]:
    reference = Reference(part)
    samples = [replace(reference.sample(fed(part, v)), edge=s.edge) for s, v in crossed.carried]
    for edge, values in crossed.further:
        with contextlib.suppress(RefusalError):
            samples.append(replace(reference.sample(fed(part, values)), edge=edge))
    return samples


class _Parts:
    """Makes the models of one split. A value keeps its name from part to part."""

    def __init__(self, model: ModelProto, split: Split) -> None:
        self._model = model
        self._split = split
        self._cutter = Cutter(model)
        self._outputs = {each.name: each for each in model.graph.output}
        self._wanted = {*self._taken_by(split.tvm), *self._taken_by(split.after)}
        made_before = set(self._made_by(split.before))
        #: What TVM's part gets from the part before it.
        self.entering = [name for name in self._taken_by(split.tvm) if name in made_before]

    def cut(self, nodes: Sequence[int], values: Values, dims: Dims | None = None) -> ModelProto:
        """A part that gives what later parts and the user need. Its outputs have no types yet."""
        graph, split = self._model.graph, self._split
        cut = self._cutter.cut([graph.node[index] for index in nodes], values, dims=dims)
        if cut is None:
            raise RefusalError("a value that passes between them is no tensor")
        part, made = cut[0], self._made_by(nodes)
        later = self._made_by(split.after + split.tvm * (nodes == split.before))
        ends = [n for n in self._outputs if n in made and (nodes == split.after or n not in later)]
        ends += [name for name in made if name in self._wanted and name not in ends]
        del part.graph.output[:]
        part.graph.output.extend(ValueInfoProto(name=name) for name in ends)
        # ONNX cannot infer the results of a foreign operator, and a rewrite may need them.
        foreign = self._made_by([index for index in nodes if graph.node[index].domain])
        inner = foreign.keys() - set(ends)
        part.graph.value_info.extend(each for each in graph.value_info if each.name in inner)
        part.metadata_props.extend(self._model.metadata_props)
        if nodes == (split.after or split.tvm):
            self._add_constant_outputs(part)
        return part

    def typed(self, part: ModelProto, values: Values) -> ModelProto:
        """Declares the part's outputs, in place."""
        for each in part.graph.output:
            each.CopyFrom(self._declared(each.name, values))
        return part

    def last(self, values: Values) -> ModelProto:
        """The part after TVM's. It hands on what is finished, so it has the original's outputs."""
        part = self.cut(self._split.after, values)
        graph, originals = part.graph, {each.name: each for each in self._model.graph.input}
        present = {each.name for each in (*graph.input, *graph.output)}
        names = [each.name for each in graph.input] + [n for n in self._outputs if n not in present]
        del graph.input[:], graph.output[:]
        graph.input.extend(originals.get(name) or _of_any_size(name, values) for name in names)
        graph.output.extend(self._outputs.values())
        return part

    def reading(self, names: list[str]) -> frozenset[int]:
        """The nodes of TVM's part that read one of these."""
        nodes = self._model.graph.node
        return frozenset(i for i in self._split.tvm if set(names).intersection(reads(nodes[i])))

    def writing(self, names: list[str]) -> frozenset[int]:
        nodes = self._model.graph.node
        return frozenset(i for i in self._split.tvm if set(names).intersection(writes(nodes[i])))

    def _add_constant_outputs(self, part: ModelProto) -> None:
        held = {each.name for each in part.graph.initializer}
        for tensor in self._model.graph.initializer:
            if tensor.name in self._outputs:
                part.graph.initializer.extend([tensor] * (tensor.name not in held))
                part.graph.output.add(name=tensor.name)

    def _declared(self, name: str, values: Values) -> ValueInfoProto:
        own = self._outputs.get(name)
        return own if own and own.HasField("type") else _of_any_size(name, values)

    def _made_by(self, nodes: Sequence[int]) -> dict[str, None]:
        return dict.fromkeys(n for index in nodes for n in writes(self._model.graph.node[index]))

    def _taken_by(self, nodes: Sequence[int]) -> list[str]:
        made = self._made_by(nodes)
        read = dict.fromkeys(n for index in nodes for n in reads(self._model.graph.node[index]))
        return [name for name in read if name not in made]


def _of_any_size(name: str, values: Values) -> ValueInfoProto:
    return declare(name, values[name], [None] * getattr(values[name], "ndim", 0))
