"""Which lines of TVM's ONNX converters the generated graphs reach. The graphs are only imported.

python tests/long/frontend_coverage.py GRAPHS [SEED] prints the lines that none reached.
"""

import ast
import contextlib
import inspect
import io
import linecache
import sys
import warnings

import coverage
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

from pytest_tvm.generating import generate
from pytest_tvm.worker.converted import converted_operators


def converter_lines():
    """The statements in every function from the first converter up to the table of converters."""
    body = ast.parse(inspect.getsource(onnx_frontend)).body
    names = [getattr(each, "name", "") for each in body]
    parts = body[names.index("OnnxOpConverter") + 1 : names.index("_get_convert_map")]
    functions = (f for part in parts for f in ast.walk(part) if isinstance(f, ast.FunctionDef))
    inner = (each for f in functions for statement in f.body for each in ast.walk(statement))
    return {each.lineno: each for each in inner if isinstance(each, ast.stmt)}


def measure(graphs, seed):
    """The converters' statements by line, and the lines that did not run."""
    tracer = coverage.Coverage(data_file=None, include=onnx_frontend.__file__, config_file=False)
    operators = converted_operators()
    for number in range(graphs):
        drawn = generate(seed, number, operators)
        declared = (value.type.tensor_type.shape.dim for value in drawn.model.graph.input)
        is_dynamic = any(dim.dim_param for dims in declared for dim in dims)
        shapes = None if is_dynamic else {n: list(a.shape) for n, a in drawn.feeds[0].items()}
        with (
            tracer.collect(),
            contextlib.suppress(Exception),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            from_onnx(drawn.model, shape_dict=shapes)
    _, statements, _, missed, _ = tracer.analysis2(onnx_frontend.__file__)
    lines = {line: each for line, each in converter_lines().items() if line in statements}
    return lines, sorted(lines.keys() & set(missed))


if __name__ == "__main__":
    lines, missed = measure(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
    for line in missed:
        print(line, linecache.getline(onnx_frontend.__file__, line).strip()[:100])
    raises = sum(isinstance(lines[line], ast.Raise) for line in missed)
    print(f"{1 - len(missed) / len(lines):.1%} of {len(lines)} lines.", end=" ")
    print(f"Of the {len(missed)} that were missed, {raises} raise an error.")
