"""Ordinary gates and scales to put behind a model, so that its outputs no longer show."""

import onnx
from onnx import TensorProto, helper

from pytest_tvm.models.graph import opset_of

#: Each reads `v`, which is float32, and `other`, a new float32[1] input. It writes `out`.
GATES = {
    "threshold": "k = Constant <value_float = 1e4> ()  t = Sub (v, k)  r = Relu (t)"
    "  out = Add (r, other)",
    "rare_token": "k = Constant <value_float = 3.0> ()  s = Mul (other, other)  c = Sub (s, k)"
    "  e = Greater (c, s)  out = Where (e, v, other)",
    "saturated": "k = Constant <value_float = 500.0> ()  t = Add (v, k)  s = Sigmoid (t)"
    "  out = Mul (s, other)",
    "closed_by_input": "k = Constant <value_float = 50.0> ()  a = Abs (other)  t = Sub (a, k)"
    "  g = Relu (t)  m = Mul (v, g)  out = Add (m, other)",
    "tiny_residual": "k = Constant <value_float = 1e-9> ()  m = Mul (v, k)  out = Add (m, other)",
    "beside_large": "k = Constant <value_float = 1e-6> ()  m = Mul (v, k)"
    "  one = Constant <value_ints = [-1]> ()  f = Reshape (m, one)"
    "  b = Constant <value_float = 640.0> ()  l = Add (other, b)  out = Concat <axis = 0> (f, l)",
    "outvoted": "k = Constant <value_float = 1e4> ()  l = Add (other, k)  out = Max (v, l)",
}
#: Until opset 9 there was no Where, and until 8 Max did not broadcast.
OLD_GATES = GATES | {
    "rare_token": GATES["rare_token"].replace(
        "out = Where (e, v, other)", "g = Cast <to = 1> (e)  m = Mul (v, g)  out = Add (m, other)"
    ),
    "outvoted": "k = Constant <value_float = 1e4> ()  n = Constant <value_float = 0.0> ()"
    "  z = Mul (v, n)  b = Add (other, k)  l = Add (z, b)  out = Max (v, l)",
}


def buried(model, gate):
    """The model with that gate behind each of its outputs."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, names = model.graph, [output.name for output in model.graph.output]
    graph.input.append(helper.make_tensor_value_info("other", TensorProto.FLOAT, [1]))
    del graph.output[:]
    gates = GATES if opset_of(model) >= 9 else OLD_GATES
    for name in names:
        text = f"g (float v, float other) => (float out) {{ {gates[gate]} }}"
        graph.node.append(helper.make_node("Cast", [name], [f"{name}_v"], to=TensorProto.FLOAT))
        for node in onnx.parser.parse_graph(text).node:
            for side in (node.input, node.output):
                side[:] = [each if each == "other" else f"{name}_{each}" for each in side]
            if node.op_type == "Constant":
                value = helper.get_attribute_value(node.attribute[0])
                kind = TensorProto.INT64 if isinstance(value, list) else TensorProto.FLOAT
                tensor = helper.make_tensor(
                    node.output[0],
                    kind,
                    *(([1], value) if isinstance(value, list) else ([], [value])),
                )
                graph.initializer.append(tensor)
            else:
                graph.node.append(node)
        graph.output.add(name=f"{name}_out")
    model.ir_version = max(model.ir_version, 4)
    return onnx.shape_inference.infer_shapes(model)
