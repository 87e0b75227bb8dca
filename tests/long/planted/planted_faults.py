"""Ten faults in TVM's converters. Each needs one attribute value, dtype or opset to show."""

from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend


def dtype_of(value):
    return str((getattr(value, "ty", None) or value.struct_info).dtype)


def ignoring(name, value):
    def fault(convert, inputs, attributes, opset):
        is_hit = attributes.get(name) == value
        return convert(inputs, {k: v for k, v in attributes.items() if k != name or not is_hit})

    return fault


def doubling(when):
    def fault(convert, inputs, attributes, opset):
        result = convert(inputs, attributes)
        return relax.op.add(result, result) if when(inputs, attributes, opset) else result

    return fault


FAULTS = {
    "CumSum": ignoring("exclusive", 1),
    "Trilu": ignoring("upper", 0),
    "DepthToSpace": ignoring("mode", b"CRD"),
    "Gelu": doubling(lambda inputs, attributes, opset: attributes.get("approximate") == b"tanh"),
    "Mod": doubling(lambda inputs, attributes, opset: attributes.get("fmod") == 1),
    "Neg": doubling(lambda inputs, attributes, opset: dtype_of(inputs[0]) == "int8"),
    "Sigmoid": doubling(lambda inputs, attributes, opset: dtype_of(inputs[0]) == "float16"),
    "Transpose": doubling(lambda inputs, attributes, opset: dtype_of(inputs[0]) == "float64"),
    "Softmax": doubling(lambda inputs, attributes, opset: opset in (11, 12)),
    "Flatten": doubling(lambda inputs, attributes, opset: opset in (9, 10)),
}


def plant(converter, fault):
    class Faulty(converter):
        @classmethod
        def get_converter(cls, opset):
            right = converter.get_converter(opset)
            return lambda bb, inputs, attributes, params: fault(
                lambda *given: right(bb, *given, params), inputs, attributes, opset
            )

    return Faulty


_TABLE = onnx_frontend._get_convert_map()
_TABLE |= {name: plant(_TABLE[name], fault) for name, fault in FAULTS.items()}
onnx_frontend._get_convert_map = lambda: _TABLE
