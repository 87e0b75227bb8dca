"""Small changes to a failing model, each of which takes away one thing that the fault may need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx.defs
from onnx import AttributeProto, helper, numpy_helper

from pytest_tvm.core.result import Status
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
from pytest_tvm.models.operators import settings
from pytest_tvm.models.traits import traits_of
from pytest_tvm.reproducer.suspect import Suspect

EMPTY_INPUT = "an empty input"
_USUAL = _FLOAT32, _INT64 = np.dtype("float32"), np.dtype("int64")
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class Trigger:
    """Something in a model without which TVM passes it."""

    #: For a title, as in "float16 data".
    what: str
    #: What was tried instead, as in "with float32 in place of float16".
    change: str
    #: The values that it is about. One trigger is enough for each.
    about: tuple[str, ...] = ()
    #: The word before `what`.
    joint: str = "with"
    #: How the model ends without it, if it only gets past this fault and does not pass.
    then: Status | None = None


@dataclass(frozen=True)
class Change:
    """The node, its model and its inputs without one trigger."""

    trigger: Trigger
    result: Suspect


Kind = Callable[[Suspect], Iterator[Change]]


def attributes(it: Suspect) -> Iterator[Change]:
    for index, attribute in enumerate(it.node.attribute):
        name = attribute.name
        known = it.schema.attributes.get(name) if it.schema else None
        if name.isascii() and name.isidentifier() and not (known and known.required):
            copy = _copy(it)
            del copy.node.attribute[index]
            yield Change(Trigger(spelled(attribute), f"without `{name}`"), copy)


def attributes_beside_modes(it: Suspect) -> Iterator[Change]:
    """Those, such as `strides`, without which the node has the same modes."""

    def modes(each: Suspect) -> tuple[str, ...]:
        return traits_of(each.node, each.model, each.feed)

    return (each for each in attributes(it) if modes(each.result) == modes(it))


def required_numbers(it: Suspect) -> Iterator[Change]:
    """An attribute that cannot go becomes one less, which also turns even into odd."""
    for index, attribute in enumerate(it.node.attribute):
        known = it.schema.attributes.get(attribute.name) if it.schema else None
        # Cast's `to` is a type, and no amount.
        if known and known.required and attribute.i > 1 and attribute.name != "to":
            copy = _copy(it)
            copy.node.attribute[index].i -= 1
            change = f"with `{spelled(copy.node.attribute[index])}`"
            yield Change(Trigger(spelled(attribute), change), copy)


def dtypes(it: Suspect) -> Iterator[Change]:
    """All tensors of one type become float32, or else int64, unless they are settings."""
    arrays = it.arrays
    for dtype in dict.fromkeys(each.dtype for each in arrays.values()):
        for usual in _USUAL if dtype != _FLOAT32 and dtype.kind not in "OSUc" else ():
            names = [
                n for n, each in arrays.items() if each.dtype == dtype and _takes(it, n, usual)
            ]
            if names and dtype != usual:
                places = [position for position, name in it.inputs if name in names]
                which = f"input {it.input_name(places[0])}" if places and places[0] else "data"
                trigger = Trigger(f"{dtype} {which}", f"with {usual} in place of {dtype}")
                yield _with_values(it, trigger, {n: arrays[n].astype(usual) for n in names})
                break


def float_settings(it: Suspect) -> Iterator[Change]:
    """A count that ONNX allows as a float, such as OneHot's `depth`, becomes an integer."""
    for position, name in it.inputs:
        array, formal = it.value(name), it.input_name(position)
        is_count = position in settings.INPUTS.get(it.node.op_type, ()) and _takes(it, name, _INT64)
        if array is not None and is_float(array.dtype) and is_count:
            change = f"with int64 in place of {array.dtype} for `{formal}`"
            trigger = Trigger(f"{array.dtype} input {formal}", change, (name,))
            yield _with_values(it, trigger, {name: array.astype(_INT64)})


def special_values(it: Suspect) -> Iterator[Change]:
    for position, name in it.inputs:
        array, formal = it.value(name), it.input_name(position)
        if array is None:
            continue
        for what, places in special_places(array, is_setting=position > 0).items():
            usual = np.array(int(position == 0 or is_float(array.dtype))).astype(array.dtype)
            change = f"with {usual} in place of {what} in `{formal}`"
            trigger = Trigger(f"{what} in {formal}", change, (name,))
            yield _with_values(it, trigger, {name: np.where(places, usual, array)})


def empty_inputs(it: Suspect) -> Iterator[Change]:
    filled = {
        name: np.ones([size or 1 for size in array.shape], array.dtype)
        for name, array in it.arrays.items()
        if not array.size and array.dtype.kind not in "OSU"
    }
    if filled:
        change = "with size 1 in place of each size 0 of its inputs and constants"
        yield _with_values(it, Trigger(EMPTY_INPUT, change, tuple(filled)), filled)


def scalars(it: Suspect) -> Iterator[Change]:
    for position, name in it.inputs:
        if (array := it.value(name)) is not None and not array.ndim:
            formal = it.input_name(position)
            change = f"with shape [1] in place of the scalar `{formal}`"
            trigger = Trigger(f"a scalar {formal}", change, (name,))
            yield _with_values(it, trigger, {name: array.reshape(1)})


def single_sizes(it: Suspect) -> Iterator[Change]:
    for position, name in it.inputs[:1]:
        array, formal = it.value(name), it.input_name(position)
        if array is None:
            continue
        for axis in (axis for axis, size in enumerate(array.shape) if size == 1):
            change = f"with size 2 in axis {axis} of `{formal}`"
            trigger = Trigger(f"size 1 in axis {axis}", change, (name,))
            yield _with_values(it, trigger, {name: array.repeat(2, axis)})


def settings_as_inputs(it: Suspect) -> Iterator[Change]:
    """A node's inputs become constants, but for its data: one by one, and then all together."""
    data = next(iter(it.node.input), "")
    fed = {
        name: it.input_name(at)
        for at, name in it.inputs
        if name in it.feed and name in it.arrays
        # With nothing but constants, a converter may work the result out by itself.
        if _is_setting(it, at) or (name != data and data not in it.constants)
    }
    for names in [*([name] for name in fed), *[list(fed)] * (len(fed) > 1)]:
        copy = _copy(it)
        graph = copy.model.graph
        kept = [each for each in graph.input if each.name not in names]
        del graph.input[:]
        graph.input.extend(kept)
        graph.initializer.extend(numpy_helper.from_array(it.feed[n], n) for n in names)
        formals = [fed[name] for name in names]
        change = f"with constant `{'` and `'.join(formals)}`"
        trigger = Trigger(f"non-constant {', '.join(formals)}", change, tuple(names))
        feed = {name: value for name, value in it.feed.items() if name not in names}
        yield Change(trigger, replace(copy, feed=feed))


def constant_data(it: Suspect) -> Iterator[Change]:
    """A converter may work its result out by itself, if its data is a constant."""
    copy, name = _copy(it), next(iter(it.node.input), "")
    graph = copy.model.graph
    tensor = next((each for each in graph.initializer if each.name == name), None)
    if tensor and name in it.constants and not _is_setting(it, 0):
        graph.initializer.remove(tensor)
        if all(each.name != name for each in graph.input):
            graph.input.append(declare(name, it.constants[name]))
        values = it.feed | {name: it.constants[name]}
        feed = {each.name: values[each.name] for each in fed_inputs(graph)}
        change = f"with an input of the model in place of the constant `{it.input_name(0)}`"
        yield Change(Trigger("constant data", change), replace(copy, feed=feed))


def further_outputs(it: Suspect) -> Iterator[Change]:
    """The last goes first, then the last two, and so on."""
    is_optional = it.schema and any(each.option == _OPTIONAL for each in it.schema.outputs)
    if not is_optional or it.node not in it.model.graph.node:
        return
    further = [(at, name) for at, name in enumerate(it.node.output) if at and name]
    for first, _ in reversed(further):
        gone = {name: it.output_name(at) for at, name in further if at >= first}
        copy = _copy(it)
        graph = copy.model.graph
        del copy.node.output[first:]
        names = [each.name for each in graph.output if each.name not in gone]
        del graph.output[:]
        for name in names or writes(copy.node):
            graph.output.add(name=name)
        change = f"without the output{'s' * (len(gone) > 1)} `{'` and `'.join(gone.values())}`"
        yield Change(Trigger(f"the output {it.output_name(first)}", change, tuple(gone)), copy)


def optional_inputs(it: Suspect) -> Iterator[Change]:
    """Without a schema, onnxruntime refuses the model if the input is needed."""
    formals = it.schema.inputs if it.schema else None
    for position, name in it.inputs[1:][-1:]:
        if formals is None or (position < len(formals) and formals[position].option == _OPTIONAL):
            copy, formal = _copy(it), it.input_name(position)
            del copy.node.input[position:]
            yield Change(Trigger(f"the input {formal}", f"without `{formal}`", (name,)), copy)


#: Those that say most come first.
USUAL: tuple[Kind, ...] = (
    attributes,
    dtypes,
    float_settings,
    special_values,
    empty_inputs,
    further_outputs,
    settings_as_inputs,
    constant_data,
    scalars,
    optional_inputs,
)
#: For a node whose modes are known to be needed.
BESIDE_MODES = tuple(attributes_beside_modes if each is attributes else each for each in USUAL)
#: They could help by chance, so they count only where nothing else does.
LAST_RESORTS: tuple[Kind, ...] = (required_numbers, single_sizes)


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
    name = shorten(attribute.name, 40)
    return f"{name}={value}" if 0 < len(value) <= 24 else f"the attribute {name}"


def _is_setting(it: Suspect, position: int) -> bool:
    tables = settings.INPUTS, settings.INPUTS_IF_FIXED
    return any(position in table.get(it.node.op_type, ()) for table in tables)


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


def _copy(it: Suspect) -> Suspect:
    """In a model without what it declares of its results."""
    model = copy_of(it.model)
    model.ir_version = max(model.ir_version, 4)
    del model.graph.value_info[:]
    forget_inner_shapes(model)
    for output in model.graph.output:
        output.ClearField("type")
    nodes = zip(all_nodes(it.model.graph), all_nodes(model.graph), strict=True)
    node = next(copy for node, copy in nodes if writes(node) == writes(it.node))
    return replace(it, model=model, node=node)


def _with_values(it: Suspect, trigger: Trigger, values: dict[str, Array]) -> Change:
    copy = _copy(it)
    for value in (each for each in copy.model.graph.input if each.name in values):
        array, declared = values[value.name], value.type.tensor_type
        declared.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        if declared.HasField("shape") and len(declared.shape.dim) != array.ndim:
            value.CopyFrom(declare(value.name, array))
        for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                dim.dim_value = size
    for name, tensor in constants_of(all_graphs(copy.model.graph)).items():
        if name in values:
            tensor.CopyFrom(numpy_helper.from_array(values[name], tensor.name))
    feed = {name: values.get(name, old) for name, old in it.feed.items()}
    return Change(trigger, replace(copy, feed=feed))
