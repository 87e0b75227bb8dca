"""Replacing the user's weights and inputs in a failing model, so that it can be posted."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, numpy_helper

from pytest_tvm.core.case import Values
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Status
from pytest_tvm.core.trial import Sample, SampleSet, store
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.operators.settings import FITTED_CHOICES
from pytest_tvm.models.origins import Holder, private_holders, private_inputs
from pytest_tvm.models.weights import array_of, is_external, weight_bytes
from pytest_tvm.models.wire import point_at
from pytest_tvm.reduce.made_up import Size, made_up
from pytest_tvm.reduce.reducer import Reducer

_TRIES: tuple[Size, ...] = ("plain", "below", "alike", "plain", "below", "alike", "plain", "plain")
#: Each try is slow, and values around 1 would overflow in a deep network.
_TRIES_IF_LARGE: tuple[Size, ...] = ("below", "plain")


def anonymous(finding: Finding, judge: Judge, scratch: Path) -> Finding | None:
    """The same fault with none of the user's values. None if it needs them."""
    model, sample = finding.model, finding.sample
    has_reference = sample.computed is not None  # or the expected outputs are the user's too
    if has_reference and not (
        private_holders(model, sample.origins) or private_inputs(model, sample)
    ):
        return finding
    if not has_reference and finding.position.stage not in ("import", "compile"):
        return None
    tries = _TRIES_IF_LARGE if weight_bytes(model) else _TRIES
    if finding.status in (Status.TIMEOUT, Status.OUT_OF_MEMORY):  # each takes the whole limit
        tries = ("below",)
    reducer = Reducer(judge, finding, scratch)
    for seed, size in enumerate(tries):
        candidate, feed = _Replacer(size, seed, scratch / f"weights-{seed}").apply(model, sample)
        if has_reference:
            found = reducer.variant(candidate, feed)
        else:
            stored, data = store(candidate, scratch), SampleSet([Sample(feed, None)])
            trial = replace(finding.trial, model=stored, original=stored, data=store(data, scratch))
            found = judge.probe(trial, like=finding.status).finding
        if finding.shows_in(found):
            return found
    return None


class _Replacer:
    """One draw of made-up values. Weights that were on disk go into `file`."""

    def __init__(self, size: Size, seed: int, file: Path) -> None:
        self._size: Size = size
        self._random = np.random.default_rng(seed)
        self._file = file.absolute()

    def apply(self, model: ModelProto, sample: Sample) -> tuple[ModelProto, Values]:
        model, feed = copy_of(model), dict(sample.feed)
        for name in private_inputs(model, sample):
            feed[name] = made_up(feed[name], self._size, self._random)
        for holder in private_holders(model, sample.origins):
            self._fill(holder)
        return model, feed

    def _fill(self, holder: Holder) -> None:
        if isinstance(holder, TensorProto):
            self._fill_tensor(holder)
        elif isinstance(holder, SparseTensorProto):
            self._fill_tensor(holder.values)
            places = np.arange(math.prod(holder.values.dims), dtype=np.int64)
            holder.indices.CopyFrom(numpy_helper.from_array(places, holder.indices.name))
        else:
            self._fill_attribute(holder)

    def _fill_tensor(self, tensor: TensorProto) -> None:
        was_on_disk = is_external(tensor)
        values = made_up(array_of(tensor), self._size, self._random)
        new = numpy_helper.from_array(values, tensor.name)
        if was_on_disk:
            with self._file.open("ab") as file:
                offset = file.tell()
                length = file.write(new.raw_data)
            new.ClearField("raw_data")
            point_at(new, str(self._file), offset, length)
        tensor.CopyFrom(new)

    def _fill_attribute(self, attribute: AttributeProto) -> None:
        def like(values: object, dtype: str) -> list[Any]:
            return list(made_up(np.array(values, dtype), self._size, self._random).tolist())

        match attribute.type:
            case AttributeProto.TENSOR:
                self._fill(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                self._fill(attribute.sparse_tensor)
            case AttributeProto.FLOAT:
                [attribute.f] = like([attribute.f], "float32")
            case AttributeProto.INT:
                [attribute.i] = like([attribute.i], "int64")
            case AttributeProto.STRING:
                attribute.s = b"0"
            case AttributeProto.FLOATS:
                attribute.floats[:] = like(attribute.floats, "float32")
            case AttributeProto.STRINGS:
                attribute.strings[:] = [b"%d" % i for i in range(len(attribute.strings))]
            case AttributeProto.INTS if attribute.name in FITTED_CHOICES:
                attribute.ints[:] = [0] * len(attribute.ints)
            case AttributeProto.INTS if attribute.name == "value_ints":
                attribute.ints[:] = like(attribute.ints, "int64")
            case AttributeProto.INTS:  # labels and keys, which must differ from each other
                attribute.ints[:] = range(len(attribute.ints))
            case _:
                for tensor in attribute.tensors:
                    self._fill(tensor)
