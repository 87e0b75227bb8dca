"""Drawing one whole graph: its opset, its style and its form."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from pytest_tvm.core.case import Values
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.stock.chains import Chain
from pytest_tvm.core.stock.table import STOCK_PASSES
from pytest_tvm.generating import forms
from pytest_tvm.generating.chains import around_chain
from pytest_tvm.generating.drawing import contrib
from pytest_tvm.generating.drawing.dice import Dice
from pytest_tvm.generating.drawing.draft import (
    RUNS,
    Dim,
    Draft,
    Style,
    Value,
    inferred,
    require,
    size_of,
)
from pytest_tvm.models.graph import reads, writes

#: onnxruntime runs no older opset, so there would be no reference.
_OLDEST_OPSET = 7
_TRIES = 24
_OPSETS_OF_CHAINS = (18, 21, 17, 13)
_OTHER_ELEMENTS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64)
_FORMS = {
    forms.single: 36,
    forms.chain: 24,
    forms.network: 17,
    forms.shape_arithmetic: 15,
    forms.branches: 8,
}


@dataclass(frozen=True)
class Generated:
    """A graph, and inputs that are valid for it. Symbolic dims have another size in each feed."""

    model: ModelProto
    feeds: tuple[Values, ...]
    #: The stock pass that it is shaped to set off.
    lead: str | None = None


class UndrawableError(UsageError):
    """No valid graph came of many tries."""


@functools.cache
def versions_of(op: str) -> list[list[int]]:
    """For each version of an operator, the opsets that have it. onnxruntime's own go with any."""
    versions: dict[int, list[int]] = {}
    for opset in range(_OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(op, opset) and not (schema := onnx.defs.get_schema(op, opset)).deprecated:
            versions.setdefault(schema.since_version, []).append(opset)
    return list(versions.values()) + [[17]] * (op in contrib.DRAWERS)


def draw_graph(
    dice: Dice, op: str, operators: Collection[str], turn: int, **fixed: Any
) -> Generated:
    """A graph that holds `op`, and otherwise only `operators`.

    Turn by turn it goes through the operator's versions, and each third turn through its dtypes.
    `fixed` gives the parts of its Style that are not left to chance.
    """
    allowed, versions = frozenset({op, *operators}), versions_of(op)[::-1]
    for failures in range(_TRIES if versions else 0):
        form = forms.branches if op == "If" else dice.weighted(_FORMS)
        opsets = versions[(turn - turn // 3 + failures // 6) % len(versions)]
        if turn % 3 == 2 and op != "If" and failures < 2 and not fixed.get("is_plain"):
            # The newest version has the most dtypes.
            form, opsets = forms.sweep, dice.pick(versions) if dice.chance(40) else versions[0]
        opset = dice.pick(opsets) if dice.chance(60) else opsets[0]
        draft = Draft(dice, opset, allowed, replace(_style(dice, form), **fixed))
        with draft.attempt():
            form(draft, op)
            return _finished(draft)
    raise UndrawableError(f"pytest-tvm cannot draw a valid {op} node. Choose another operator.")


def draw_for_pass(
    dice: Dice, lead: str, chain: Chain, operators: Collection[str], wanted: str | None
) -> Generated | None:
    """A graph round one of the pass's chains, with a node of `wanted`. None if none fits.

    It is plain, since a fault in the frontend would keep it from the pass.
    """
    allowed = frozenset(filter(None, [wanted, *operators]))
    for _ in range(_TRIES):
        dims = (size_of(dice.number(1, 3), 5), size_of(dice.number(2, 3), 4))
        style = Style(is_plain=True, dims=dims if dice.chance(22) else ())
        draft = Draft(dice, dice.pick(_OPSETS_OF_CHAINS), allowed, style)
        if dice.chance(15) and not STOCK_PASSES[lead].needs_float32:
            draft.favourite = dice.pick(_OTHER_ELEMENTS)
        with draft.attempt():
            around_chain(draft, chain, wanted)
            return replace(_finished(draft), lead=lead)
    return None


def _style(dice: Dice, form: object) -> Style:
    is_small = form in (forms.single, forms.chain)
    computes_sizes = form is forms.shape_arithmetic
    if form is forms.sweep:
        return Style(is_constant=dice.chance(12))
    if dice.chance(65 if computes_sizes else 22):
        dims = (size_of(dice.number(1, 3), 5), size_of(dice.number(2, 3), 4))
        return Style(not is_small or dice.chance(50), dims, computes_sizes=computes_sizes)
    if not is_small:
        return Style(is_plain=not dice.chance(15), computes_sizes=computes_sizes)
    rarity = dice.weighted({"": 62, "constant": 14, "empty": 12, "nonfinite": 8, "hidden": 4})
    return Style(
        has_empty_tensors=rarity == "empty",
        has_nonfinite_values=rarity == "nonfinite" and form is not forms.chain,
        is_constant=rarity == "constant",
        hides_shapes=rarity == "hidden",
    )


def _finished(draft: Draft) -> Generated:
    read = {name for node in draft.nodes for name in reads(node)}
    ends = {name for node in draft.nodes for name in writes(node)} - read
    inputs = [each for each in draft.inputs if each.name in read]
    outputs = [each for each in draft.results if each.name in ends]
    graph = helper.make_graph(
        draft.nodes,
        "generated",
        [helper.make_tensor_value_info(v.name, v.element, _dims(v, draft)) for v in inputs],
        [ValueInfoProto(name=each.name) for each in outputs],
        [each for each in draft.initializers if each.name in read],
    )
    model = draft.model_of(graph)
    for output, found, value in zip(
        model.graph.output, inferred(model).graph.output, outputs, strict=True
    ):
        output.type.CopyFrom(_declared(found.type, value))
    feeds = [{each.name: each.arrays[run] for each in inputs if each.arrays} for run in RUNS]
    return Generated(model, tuple(feeds if inputs else feeds[:1]))


def _dims(value: Value, draft: Draft) -> list[int | str]:
    def name(dim: Dim) -> str:
        known = [(int(each), each.second) for each in draft.style.dims if isinstance(each, Dim)]
        sizes = int(dim), dim.second
        return "NM"[known.index(sizes)] if sizes in known else "D{}_{}".format(*sizes)

    return [name(size) if isinstance(size, Dim) else size for size in value.shape]


def _declared(found: TypeProto, value: Value) -> TypeProto:
    """What holds for any input. onnx.checker wants at least a rank."""
    if not value.element:
        return found
    if not found.tensor_type.HasField("shape"):
        require(value.types[0].tensor_type.HasField("shape"))
        rank = len(value.types[0].tensor_type.shape.dim)
        return helper.make_tensor_type_proto(value.element, [None] * rank)
    for dim in found.tensor_type.shape.dim:
        if dim.dim_param.startswith("unk__"):
            dim.Clear()
    return found
