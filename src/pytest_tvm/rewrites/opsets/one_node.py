"""One node at another opset: by ONNX's adapter, or else restated in that opset's terms."""

import contextlib

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from pytest_tvm.core.errors import RewriteError
from pytest_tvm.core.text import quoted
from pytest_tvm.models.graph import attributes_of, constants_of, copy_of, opset_of, subgraphs
from pytest_tvm.models.opset import convert, stamped
from pytest_tvm.models.validity import flaw_in, later_opset_values


def stays_as_it_is(node: NodeProto, source: int, target: int) -> bool:
    """Whether no adapter need be asked. Raises RewriteError if none could help."""
    if not onnx.defs.has(node.op_type, source):
        raise RewriteError(f"ONNX does not define this operator at opset {source}")
    if not onnx.defs.has(node.op_type, target):
        raise RewriteError(f"opset {target} has no such operator")
    old, new = (onnx.defs.get_schema(node.op_type, opset) for opset in (source, target))
    if old.since_version == new.since_version:
        return True
    if node.op_type != "Constant" and not any(subgraphs(node)):
        return False
    # Constants and control flow only ever gained types and attributes, but for Scan at opset 9.
    for each in node.attribute:
        if each.name not in new.attributes:
            raise RewriteError(f"opset {target} lacks its attribute {quoted(each.name)}")
    if [each.name for each in old.inputs] != [each.name for each in new.inputs]:
        raise RewriteError(f"it takes other inputs at opset {target}")
    return True


def converted_alone(alone: ModelProto, opset: int) -> tuple[GraphProto, bool]:
    """What stands for the model's one node, and whether we had to change it ourselves."""
    with contextlib.suppress(RewriteError):
        return convert(alone, opset).graph, False
    restated = _restated(alone, opset)
    return restated.graph, restated.graph.node != alone.graph.node


def _restated(alone: ModelProto, opset: int) -> ModelProto:
    """The same node without what that opset lacks, and with what it demands."""
    model = copy_of(alone)
    node = model.graph.node[0]
    old, new = (onnx.defs.get_schema(node.op_type, v) for v in (opset_of(alone) or opset, opset))
    kept = [each for each in alone.graph.node[0].attribute if each.name in new.attributes]
    del node.attribute[:]
    node.attribute.extend(kept)
    _fit_inputs(model.graph, old, new, opset)
    while len(node.output) > new.max_output and not node.output[-1]:
        node.output.pop()
    model.opset_import[0].version = opset
    if any(later_opset_values(model)):
        raise RewriteError(f"opset {opset} lacks one of its modes")
    if flaw_in(model) or (flaw_in(model, strict=True) and not flaw_in(alone, strict=True)):
        raise RewriteError(f"opset {opset} does not allow its types, inputs or outputs")
    model = stamped(model, opset)
    _check_meaning(alone, model, old)
    return model


def _fit_inputs(graph: GraphProto, old: OpSchema, new: OpSchema, opset: int) -> None:
    node, constants = graph.node[0], constants_of([graph])
    while len(node.input) > new.max_input:
        # A constant input may have been an attribute, as Clip's bounds were before opset 11.
        formal, name = old.inputs[len(node.input) - 1].name, node.input.pop()
        if name and formal.lower() not in new.attributes:
            raise RewriteError(f"opset {opset} lacks its input {quoted(formal)}")
        if name and name not in constants:
            raise RewriteError(f"opset {opset} needs its input {quoted(formal)} as a constant")
        if name:
            kind, array = (
                new.attributes[formal.lower()].type,
                numpy_helper.to_array(constants[name]),
            )
            value = array.tolist() if kind == OpSchema.AttrType.INTS else array.item()
            node.attribute.append(helper.make_attribute(formal.lower(), value))
    for index, (name, demanded) in enumerate(zip(node.input, new.inputs, strict=False)):
        # Before an input could be skipped, it was given empty, as Resize's `roi` is at opset 11.
        if not name and demanded.option != OpSchema.FormalParameterOption.Optional:
            node.input[index] = f"empty {index}"
            empty = numpy_helper.from_array(np.zeros(0, np.float32), node.input[index])
            graph.initializer.append(empty)


def _check_meaning(alone: ModelProto, restated: ModelProto, schema: OpSchema) -> None:
    """ONNX's adapters in the other direction must lead back to the node as it was.

    A default alone proves nothing: RoiAlign's before opset 16 is not the one after.
    """
    node, opset = alone.graph.node[0], opset_of(restated)
    try:
        back = convert(restated, opset_of(alone) or 1).graph.node
    except RewriteError:
        back = GraphProto().node
    returned = [each for each in back if each.op_type != "Constant"]
    if [each.op_type for each in returned] != [node.op_type]:
        raise RewriteError(f"it is not known to mean the same at opset {opset}")
    defaults = NodeProto(attribute=[each.default_value for each in schema.attributes.values()])
    usual = {
        each.name: helper.get_attribute_value(each) for each in defaults.attribute if each.name
    }
    wanted, got = (usual | attributes_of(each) for each in (node, returned[0]))
    for name in wanted:
        if wanted[name] != got.get(name):
            raise RewriteError(f"opset {opset} cannot express its attribute {quoted(name)}")
