"""Other ways to write the nodes that TVM refuses or gets wrong."""

from collections.abc import Collection

from onnx import ModelProto

from pytest_tvm.models.rewrites.lowering import Builder, Form, Outputs, lower


def apply_equivalents(model: ModelProto, only: Collection[str] | None = None) -> ModelProto:
    """Rewrite the nodes that need it, of the operators in `only` or of all in `EQUIVALENTS`.

    Nodes that cannot be rewritten stay. NoFormError says why, if no other node was rewritten.
    """
    forms = {("", op): form for op, form in EQUIVALENTS.items() if only is None or op in only}
    return lower(model, forms, partly=True)


def _pow(build: Builder) -> Outputs | None:
    x, exponent = build.inputs(2)
    if build.inferred(x).element == build.inferred(exponent).element:
        return None
    return [build.op("Pow", x, build.op("Cast", exponent, to=build.float_type))]


EQUIVALENTS: dict[str, Form] = {"Pow": _pow}
