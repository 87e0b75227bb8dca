"""Small changes to a failing model, each of which takes away one thing that the fault may need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx.defs
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from pytest_tvm.core.case import Values
from pytest_tvm.core.text import shorten
from pytest_tvm.models.compare import Array, is_float, widen
from pytest_tvm.models.cutting import declare
from pytest_tvm.models.graph import (
    all_graphs,
    all_nodes,
    constants_of,
    copy_of,
    fed_inputs,
    forget_inner_shapes,
    writes,
)
from pytest_tvm.reproducer.suspect import Suspect

_USUAL = np.dtype("float32"), np.dtype("int64")
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class Trigger:
    """Something in a model without which TVM passes it."""

    #: For a title, as in "float16 data".
    what: str
    #: What was tried instead, as in "with float32 in place of float16".
    change: str
    #: The word before `what`.
    joint: str = "with"


@dataclass(frozen=True)
class Change:
    """The model and its inputs without one trigger."""

    trigger: Trigger
    model: ModelProto
    feed: Values


def attributes(it: Suspect) -> Iterator[Change]:
    for index, attribute in enumerate(it.node.attribute):
        name = attribute.name
        known = it.schema.attributes.get(name) if it.schema else None
        if name.isascii() and name.isidentifier() and not (known and known.required):
            model, node = _copy(it)
            del node.attribute[index]
            yield Change(Trigger(spelled(attribute), f"without `{name}`"), model, it.feed)


def dtypes(it: Suspect) -> Iterator[Change]:
    """All tensors of one type become float32, or else int64, unless they are settings."""
    arrays = {
        name: array for name in (*it.feed, *it.constants) if (array := it.value(name)) is not None
    }
    for dtype in dict.fromkeys(each.dtype for each in arrays.values()):
        for usual in _USUAL if dtype != _USUAL[0] and dtype.kind not in "OSUc" else ():
            names = [
                n for n, each in arrays.items() if each.dtype == dtype and _takes(it, n, usual)
            ]
            if names and dtype != usual:
                places = [position for position, name in it.inputs if name in names]
                which = f"input {it.input_name(places[0])}" if places and places[0] else "data"
                trigger = Trigger(f"{dtype} {which}", f"with {usual} in place of {dtype}")
                yield _with_values(it, trigger, {n: arrays[n].astype(usual) for n in names})
                break


def special_values(it: Suspect) -> Iterator[Change]:
    for position, name in it.inputs:
        array, formal = it.value(name), it.input_name(position)
        if array is None:
            continue
        for what, places in special_places(array, is_setting=position > 0).items():
            usual = np.array(int(position == 0 or is_float(array.dtype))).astype(array.dtype)
            trigger = Trigger(
                f"{what} in {formal}", f"with {usual} in place of {what} in `{formal}`"
            )
            yield _with_values(it, trigger, {name: np.where(places, usual, array)})


def scalars(it: Suspect) -> Iterator[Change]:
    for position, name in it.inputs:
        if (array := it.value(name)) is not None and not array.ndim:
            formal = it.input_name(position)
            trigger = Trigger(f"a scalar {formal}", f"with `{formal}` of shape [1], and no scalar")
            yield _with_values(it, trigger, {name: array.reshape(1)})


def settings_as_inputs(it: Suspect) -> Iterator[Change]:
    """The later inputs of a node become constants: one by one, and then all together."""
    fed = {
        n: it.input_name(p) for p, n in it.inputs if p and n in it.feed and it.value(n) is not None
    }
    fed.pop(next(iter(it.node.input), ""), None)
    for names in [*([name] for name in fed), *[list(fed)] * (len(fed) > 1)]:
        model, _ = _copy(it)
        kept = [each for each in model.graph.input if each.name not in names]
        del model.graph.input[:]
        model.graph.input.extend(kept)
        model.graph.initializer.extend(numpy_helper.from_array(it.feed[n], n) for n in names)
        formals = [fed[name] for name in names]
        change = f"with constant `{'` and `'.join(formals)}`"
        feed = {name: value for name, value in it.feed.items() if name not in names}
        yield Change(Trigger(f"non-constant {', '.join(formals)}", change), model, feed)


def constant_data(it: Suspect) -> Iterator[Change]:
    """A converter may work its result out by itself, if its data is a constant."""
    model, _ = _copy(it)
    name = next(iter(it.node.input), "")
    tensor = next((each for each in model.graph.initializer if each.name == name), None)
    if tensor and name in it.constants:
        model.graph.initializer.remove(tensor)
        if all(each.name != name for each in model.graph.input):
            model.graph.input.append(declare(name, it.constants[name]))
        values = it.feed | {name: it.constants[name]}
        feed = {each.name: values[each.name] for each in fed_inputs(model.graph)}
        change = f"with `{it.input_name(0)}` as an input of the model, and no constant"
        yield Change(Trigger("constant data", change), model, feed)


def further_outputs(it: Suspect) -> Iterator[Change]:
    further = {name: it.output_name(at) for at, name in enumerate(it.node.output) if at and name}
    is_optional = it.schema and any(o.option == _OPTIONAL for o in it.schema.outputs)
    if further and is_optional and it.node in it.model.graph.node:
        model, node = _copy(it)
        del node.output[1:]
        names = [each.name for each in model.graph.output if each.name not in further]
        del model.graph.output[:]
        for name in names or node.output:
            model.graph.output.add(name=name)
        what = f"the output{'s' * (len(further) > 1)} {', '.join(further.values())}"
        yield Change(Trigger(what, f"without {what}"), model, it.feed)


def optional_inputs(it: Suspect) -> Iterator[Change]:
    formals = it.schema.inputs if it.schema else []
    for position, _ in it.inputs[-1:]:
        if position < len(formals) and formals[position].option == _OPTIONAL:
            model, node = _copy(it)
            del node.input[position:]
            formal = it.input_name(position)
            yield Change(Trigger(f"the input {formal}", f"without `{formal}`"), model, it.feed)


#: Those that say most come first.
CHANGES: tuple[Callable[[Suspect], Iterator[Change]], ...] = (
    attributes,
    dtypes,
    special_values,
    further_outputs,
    settings_as_inputs,
    constant_data,
    scalars,
    optional_inputs,
)


def special_places(array: Array, *, is_setting: bool) -> dict[str, Array]:
    """Where it holds each kind of special value that it has."""
    if is_float(array.dtype):
        found = {"NaN": np.isnan(widen(array)), "infinity": np.isinf(widen(array))}
    elif array.dtype.kind in "iu":
        least, largest = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
        found = {
            "the least value": (array == least) & (least < 0 or not is_setting),
            "the largest value": array == largest,
            "a negative value": (array < 0) & (array != least) & is_setting,
        }
    else:
        found = {}
    return {what: places for what, places in found.items() if places.any()}


def spelled(attribute: AttributeProto) -> str:
    """Such as "strides=[2, 2]". Just the name if the value is long, or is no plain one."""
    match helper.get_attribute_value(attribute):
        case bytes() as text:
            value = text.decode(errors="replace")
        case float() as number:
            value = f"{number:g}"
        case int() | [int(), *_] as numbers:
            value = str(numbers)
        case _:
            value = ""
    return f"{attribute.name}={value}" if 0 < len(value) <= 24 else shorten(attribute.name, 40)


def _takes(it: Suspect, name: str, dtype: np.dtype[np.generic]) -> bool:
    """Whether each node that reads the value could read one of that type."""
    wanted = "tensor(float)" if dtype == np.float32 else f"tensor({dtype})"
    for node in all_nodes(it.model.graph):
        schema = Suspect(it.model, it.feed, node).schema
        for position in (at for at, each in enumerate(node.input) if each == name):
            if not schema:  # a contrib operator, which onnxruntime refuses if need be
                if not is_float(getattr(it.value(name), "dtype", dtype)):
                    return False
            elif wanted not in schema.inputs[min(position, len(schema.inputs) - 1)].types:
                return False
    return True


def _copy(it: Suspect) -> tuple[ModelProto, NodeProto]:
    """The model without what it declares of its results, and the node in it."""
    model = copy_of(it.model)
    model.ir_version = max(model.ir_version, 4)
    del model.graph.value_info[:]
    forget_inner_shapes(model)
    for output in model.graph.output:
        output.ClearField("type")
    nodes = zip(all_nodes(it.model.graph), all_nodes(model.graph), strict=True)
    return model, next(copy for node, copy in nodes if writes(node) == writes(it.node))


def _with_values(it: Suspect, trigger: Trigger, values: dict[str, Array]) -> Change:
    model, _ = _copy(it)
    for value in (each for each in model.graph.input if each.name in values):
        array, declared = values[value.name], value.type.tensor_type
        declared.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        if declared.HasField("shape") and len(declared.shape.dim) != array.ndim:
            value.CopyFrom(declare(value.name, array))
    for name, tensor in constants_of(all_graphs(model.graph)).items():
        if name in values:
            tensor.CopyFrom(numpy_helper.from_array(values[name], tensor.name))
    return Change(trigger, model, {name: values.get(name, old) for name, old in it.feed.items()})
