"""Which operators a generated graph may hold."""

import onnx

from pytest_tvm.backends.internals import without_converter


def converted_operators(others: frozenset[str] = frozenset()) -> frozenset[str]:
    """Those that can be drawn, or are among `others`, and that TVM converts. Empty if unknown."""
    from pytest_tvm.generating.drawing import contrib  # most runs draw nothing

    ops = others | contrib.DRAWERS.keys() | {each.name for each in onnx.defs.get_all_schemas()}
    missing = without_converter(ops)
    return frozenset() if missing is None else frozenset(ops).difference(missing)
