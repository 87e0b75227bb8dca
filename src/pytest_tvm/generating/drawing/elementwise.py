"""Drawing the operators that treat each element by itself."""

from onnx import TensorProto
from onnx.defs import OpSchema

from pytest_tvm.generating.drawing.draft import in_run
from pytest_tvm.generating.drawing.inputs import ANY, ELEMENTS, FLOATS, dtype_of
from pytest_tvm.generating.drawing.node import Node, drawers
from pytest_tvm.models.operators.elementwise import POSITIVE
from pytest_tvm.models.operators.operator import Role, Rounding

_OPTION = OpSchema.FormalParameterOption


def from_schema(node: Node) -> None:
    """Any operator whose inputs have one shape, or broadcast. It needs no drawer of its own."""
    formals, prose = node.schema.inputs, node.schema.doc or ""
    if not formals:
        return
    # ONNX does not say how to round Erf or the like of an integer.
    is_real = node.operator.rounding is Rounding.FUNCTION and node.op != "Mod"
    shape = node.data(among=FLOATS if is_real else None).shape
    is_variadic = formals[-1].option == _OPTION.Variadic
    for position in range(1, node.dice.number(1, 4) if is_variadic else len(formals)):
        if is_variadic or node.wants(formals[position].name.lower()):
            may_grow = "multidirectional" in prose and position == 1
            broadcasts = "directional" in prose
            node.operand(
                position, node.broadcastable(shape, may_grow=may_grow) if broadcasts else shape
            )
    is_symmetric = "multidirectional" in prose and not node.operator.roles
    if is_symmetric and 1 in node.inputs and node.dice.chance(40):
        node.inputs[0], node.inputs[1] = node.inputs[1], node.inputs[0]


def _mod(node: Node) -> None:
    from_schema(node)
    if node.is_float() and node.version < 28:
        node.set("fmod", 1)


def _shift(node: Node) -> None:
    from_schema(node)
    node.choose("direction", "LEFT", "RIGHT")


def _pow(node: Node) -> None:
    is_whole = node.dice.chance(50)
    base = node.data(role=ANY if is_whole else POSITIVE)
    shape = node.broadcastable(base.shape, may_grow=True)
    node.element(1, None if node.odd(25) else [base.element])
    if is_whole or not (node.is_float(0) and node.is_float(1)):
        lowest = -2 if node.is_float(0) and not is_whole and "u" not in _kind(node, 1) else 0
        node.filled(1, lambda run, rng: rng.integers(lowest, 4, in_run(run, shape)))
    else:
        node.operand(1, shape, Role(low=-2, high=3))


def _kind(node: Node, position: int) -> str:
    return dtype_of(node.element(position)).kind


def _where(node: Node) -> None:
    shape = node.data(position=1).shape
    node.operand(0, node.broadcastable(shape, may_grow=True))
    node.operand(2, node.broadcastable(shape))


def _clip(node: Node) -> None:
    node.data()
    lowest = 0 if _kind(node, 0) == "u" else -3
    bounds = sorted(node.dice.numbers(2, lowest, 4))
    if node.version >= 13 and node.odd(15):  # since then, max wins
        bounds.reverse()
    for name, bound in zip(("min", "max"), bounds, strict=True):
        node.omit(*node.schema.attributes.keys() & {name})
        if node.wants(name, 70):
            node.set(name, bound / 2 if node.is_float() else bound)


def _cast(node: Node) -> None:
    to = node.dice.weighted({e: n for e, n in ELEMENTS.items() if e in node.allowed("T2")})
    role = ANY
    # A float that does not fit an integer type is undefined.
    if dtype_of(to).kind in "iu" and (node.subject is None or node.subject.element in FLOATS):
        is_roomy = to in (TensorProto.INT32, TensorProto.INT64)
        role = ANY if is_roomy else Role(low=0 if dtype_of(to).kind == "u" else -100, high=120)
    node.data(role=role)
    if node.op == "Cast":
        node.set("to", to)
    else:
        node.element(1, [to])
        node.operand(1, node.any_shape(0, 2))


def _classify(node: Node) -> None:
    node.spread = "nonfinite"
    node.data()


def _shrink(node: Node) -> None:
    node.data()
    node.choose("lambd", 1.0, 1.5, 0.0)
    node.choose("bias", *((0.5, 2.0, -1.0) if node.is_float() else (0, 1)))


def _dropout(node: Node) -> None:
    node.data()
    node.omit("ratio", "seed")
    if node.wants("ratio"):
        node.set("ratio", node.dice.pick((0.5, 0.0, 0.25)))
    if node.wants("training_mode", 30):
        node.set("training_mode", False)
    # Before version 12, ONNX does not say what the mask is outside training.
    node.outputs = None if node.version >= 12 else 1


def _prelu(node: Node) -> None:
    shape = node.data().shape
    per_channel = [*shape[1:2], *[1] * (len(shape) - 2)]
    node.operand(1, per_channel if node.dice.chance(35) else node.broadcastable(shape))


DRAWERS = drawers(
    ("Mod", _mod),
    ("BitShift", _shift),
    ("Pow", _pow),
    ("Where", _where),
    ("PRelu", _prelu),
    ("Clip", _clip),
    ("Cast CastLike", _cast),
    ("IsInf IsNaN", _classify),
    ("Shrink", _shrink),
    ("Dropout", _dropout),
    ("Gelu", lambda node: (node.data(), node.choose("approximate", "none", "tanh"))),
)
