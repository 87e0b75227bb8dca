"""All that leans on what TVM does not promise: private names, wording, and its frontend's layout.

Users run nightly builds, so an answer comes from an experiment or from structure wherever it can,
and not from a name. `degraded` says what no longer works on the TVM at hand.
"""

import ast
import contextlib
import dis
import functools
import itertools
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import tvm
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

from pytest_tvm.backends import statements
from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.imported import Kind, RelaxType
from pytest_tvm.core.source import Place
from pytest_tvm.core.symptom import SharedCode

T = TypeVar("T")

_FRONTEND = from_onnx.__code__.co_filename
_FRONTEND_FOLDER = str(Path(_FRONTEND).parent)
_PACKAGE = Path(tvm.__file__).parent
_LEGALIZATIONS = _PACKAGE / "relax" / "transform" / "legalize_ops"
#: The folders in which each operator has code of its own.
_PER_OPERATOR = (_FRONTEND_FOLDER, str(_LEGALIZATIONS), str(_PACKAGE / "topi"))
_CLEAR_POOL, _SET_THREADS = "vm.builtin.memory_manager.clear", "runtime.config_threadpool"
_FASTEST_CORES = 1
#: No release of TVM will convert these.
_UNKNOWN, _ALSO_UNKNOWN = "NoSuchOperator", "NorThisOne"

#: TVM prints an operator with its whole schema, which would push the reason out of sight.
_PRINTED_OPERATOR = re.compile(r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)')
#: How TVM's frontend words a refusal that it means. An internal check is never one.
_STATED_LIMIT = re.compile(
    r"NotImplementedError\b|(?:ValueError|AssertionError|OpAttribute\w+): .*?(?i:"
    r"\b(?:not (?:yet |currently )?support|(?:is|are|currently) unsupported|only\b.*\bsupport"
    r"|support(?:s|ed) only|requires a statically|must be a constant|must be \w+ for relax))"
)
#: What is left of "(1 vs. 0)" behind a failed check, and where in the program the VM's check is.
_NO_PROSE = re.compile(r"^[^():]*\)\s*(?=:)|ErrorContext\(.*?\)\s+(?=[a-z])")
#: The end of a line that only announces the next.
_LEAD_IN = re.compile(r" with the following errors?:\s+")
_SIGNATURE = re.compile(r"(when calling: `?[\w.]+)\(.*")
_FAILED_CHECK = re.compile(r"Check failed: (.*?)(?: is false| \([^()]* vs\. |\s*: )")


def degraded() -> list[str]:
    """What does not work on this TVM, each as its effect on a run."""
    works = {
        "a missing converter is an import error, which `expand` cannot cure": _tells_missing(),
        "an import error does not name its node": _tells_node(),
        "a result without a shape is not traced to the node that made it": _tells_type(),
        "a finding does not point at its converter": bool(place_of_converter("Relu", _model())),
        "a finding does not point at its legalization": bool(place_of_legalization("relax.add")),
        "a reworded error counts as a new one": bool(linecache.getlines(_FRONTEND)),
        "a kernel that writes nothing may pass": bool(_function(_CLEAR_POOL)),
        "TVM is timed with all its threads": bool(_function(_SET_THREADS)),
    }
    return [effect for effect, is_fine in works.items() if not is_fine]


def read_frontend() -> None:
    """Parses the importer's source, which each error in it is looked up in, for later forks."""
    statements.top_level(_FRONTEND)


def without_converter(ops: Iterable[str]) -> list[str] | None:
    """Those of the operators that TVM lacks, sorted. None if that cannot be told.

    The importer first lists what it lacks. So an operator has a converter if putting it beside an
    unknown one leaves the refusal as it is, however that is worded.
    """
    if not _tells_missing():
        return None
    plain = _refusal()
    return sorted(op for op in set(ops) if _refusal(op) != plain)


def importing_nodes(error: BaseException) -> list[NodeProto]:
    """The node that was being converted, after the If nodes that hold it."""
    frames = _frames(error)
    if type(error).__name__ == "OpNotImplemented":  # the list of what is lacking is no node's
        frames.pop()
    return [node for frame in frames for node in _nodes_in(frame)]


def refuses_shape(error: BaseException, guard: str) -> bool:
    """Whether the importer itself, and no converter, refused a node for reading a Shape."""
    return bool(_nodes_in(_frames(error)[-1])) and "relax.Shape" in guard


def shared_code(error: BaseException, statement: str) -> SharedCode | None:
    """The statement that raised, if it is in a converter's base class or was copied."""
    frame = _frames(error)[-1]
    if not (statement and _converter_in(frame)):
        return None
    file = frame.f_code.co_filename
    classes = [each for each in statements.top_level(file) if isinstance(each, ast.ClassDef)]
    texts = {each.name: statements.text(file, each.lineno + 1, each.end_lineno) for each in classes}
    copies = [name for name, text in texts.items() for _ in range(text.count(statement))]
    owners = sorted(set(copies))
    is_inherited = any(ast.unparse(base) in owners for each in classes for base in each.bases)
    if len(copies) < 2 and not is_inherited:
        return None
    # ReduceMax and ReduceMin share "Reduce".
    firsts = {re.split("(?<=[a-z])(?=[A-Z])", owner)[0] for owner in owners}
    name = owners[0] if len(owners) == 1 else firsts.pop() if len(firsts) == 1 else "converters"
    return SharedCode(name, statement)


def strings_of_converter(op: str, importing: Callable[[], object]) -> set[str] | None:
    """Every string in the code that converts `op`, which is seen as `importing` runs.

    That is the converter, its bases, and what they call. None if no converter was reached.
    """
    seen: list[type] = []

    def watch(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and not seen and (converter := _converter_in(frame)):
            nodes = (node for each, _ in traceback.walk_stack(frame) for node in _nodes_in(each))
            seen.extend([converter] * (next(nodes, NodeProto()).op_type == op))

    with _watching(watch):
        importing()
    return _strings_in(seen[0]) if seen else None


def types_of_results(module: Any, count: int) -> list[RelaxType]:
    """Of the values that the module returns."""
    result = _type_of_result(module)
    known = [dim for each in module["main"].params for dim in _dims_in(_type_of(each))]
    # TVM declares the type's dims on lines of their own.
    return [
        RelaxType(_kind_of(each, known), str(each).strip().rpartition("\n")[2], *_layout_of(each))
        for each in ([result] if count == 1 else result.fields)
    ]


def operators_in(module: Any) -> list[str]:
    """The Relax operator of each call, in order."""
    parts: list[Any] = []
    relax.analysis.post_order_visit(module["main"], parts.append)
    called = (getattr(each, "op", None) for each in parts)
    return [str(each.name) for each in called if isinstance(each, tvm.ir.Op)]


def place_of_converter(op: str, like: ModelProto) -> Place | None:
    """The method that the importer calls for that operator, at the opsets of `like`."""
    model = _model(op)
    del model.opset_import[:]
    model.opset_import.extend(like.opset_import)
    if op == "If":  # the importer converts it itself
        model.graph.node[0].attribute.extend(
            helper.make_attribute(name, _model().graph) for name in ("then_branch", "else_branch")
        )
        return _first_call(model, _takes_a_branch)
    # What only chooses the method takes no more than the class and the opset.
    return _first_call(model, lambda f: f.f_code.co_argcount > 2 and bool(_converter_in(f)))


def place_of_declarations() -> Place | None:
    """The function that reads an input's type and dims."""

    def reads_one(frame: FrameType) -> bool:
        return any(isinstance(v, ValueInfoProto) for v in _locals_in_frontend(frame).values())

    return _first_call(_model("Relu"), reads_one)


@functools.cache
def place_of_legalization(op: str) -> Place | None:
    """The function or the statement that is registered under that Relax operator's name."""
    for file in map(str, sorted(_LEGALIZATIONS.glob("*.py"))):
        if found := statements.registration_of(op, file):
            return _place(file, *found)
    return None


def is_routine(legalization: Place) -> bool:
    """Whether it is of an operator that converters use all the time, and so seldom at fault."""
    return Path(legalization.file).stem in ("binary", "unary", "create", "datatype", "search")


def places_of(error: BaseException) -> tuple[Place, ...]:
    """The last statement in each kind of an operator's own code, or else in any of TVM's."""
    steps = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
    steps = [(code, line) for code, line in steps if code.co_filename.endswith(".py")]

    def last_in(folder: str) -> list[Place]:
        inside = [each for each in steps if each[0].co_filename.startswith(folder + os.sep)]
        # A frame that came back through C++ is called "<module>", so the source is asked.
        return [
            _place(c.co_filename, line, statements.function_at(c.co_filename, line) or c.co_name)
            for c, line in inside[-1:]
        ]

    own = [place for folder in _PER_OPERATOR for place in last_in(folder)]
    return tuple(own or last_in(str(_PACKAGE)))


def release_memory() -> None:
    """Empties the VM's pool, whose old results a kernel that writes nothing would hand back."""
    if clear := _function(_CLEAR_POOL):
        clear()


@contextlib.contextmanager
def tvm_threads(threads: int) -> Iterator[None]:
    """Within it, TVM's kernels use so many threads."""
    configure = _function(_SET_THREADS) or (lambda cores, threads: None)
    configure(_FASTEST_CORES, threads)
    try:
        yield
    finally:
        configure(_FASTEST_CORES, 0)


def is_kernel(call: str) -> bool:
    """Whether the VM's call of that name computes something. If these names change, no inner value
    is seen in the plain build, and each case takes a second one."""
    return not call.startswith("vm.builtin.") or call.endswith("call_tir_dyn")


def is_allocation(call: str) -> bool:
    return call.endswith("alloc_tensor")


def with_short_operators(message: str) -> str:
    return _PRINTED_OPERATOR.sub(r"\1", message)


def is_stated_limit(error: BaseException, summary: str) -> bool:
    """Whether the frontend says that it does not support this. It sets only a fault's gravity."""
    is_frontends = _frames(error)[-1].f_code.co_filename.startswith(_FRONTEND_FOLDER)
    return is_frontends and bool(_STATED_LIMIT.match(summary))


def split_check(message: str) -> tuple[str, str]:
    """The condition of a failed C++ check, if it is one, and the rest of the message."""
    check = _FAILED_CHECK.match(message)
    return (check[1], message[check.end() :]) if check else ("", message)


def check_and_prose(error: BaseException) -> tuple[str, str]:
    """As `split_check`, with only what is written for a reader."""
    check, rest = split_check(with_short_operators(str(error)))
    rest = _NO_PROSE.sub("", rest) if check else rest
    rest = _LEAD_IN.sub(": ", rest)
    return check, _SIGNATURE.sub(r"\1", rest).lstrip(": \n")


def relax_operator(error: BaseException) -> str | None:
    """The first that the message names."""
    named = re.search(r"\b(?:relax|R)\.([a-z][a-z_.0-9]*)", str(error))
    return named[1] if named else None


def is_unpacker(filename: str) -> bool:
    """Whether a frame only unpacks a C++ call's arguments. Some apache-tvm-ffi list those."""
    return filename.endswith("function_details.h")


def is_operators_check(filename: str) -> bool:
    """Whether a frame lies where Relax's operators infer their types."""
    return "src/relax/op/" in filename


def is_in_lowering(backtrace: str) -> bool:
    return "tvm/topi/" in backtrace


def _function(name: str) -> Any:
    return tvm.get_global_func(name, allow_missing=True)


def _type_of_result(module: Any) -> Any:
    return _type_of(module["main"].body.body)


def _type_of(value: Any) -> Any:
    return getattr(value, "ty", None) or getattr(value, "struct_info", None)  # before 0.26


def _kind_of(kind: Any, known: list[Any]) -> Kind:
    """`known` are the dims of the function's inputs."""
    if type(kind).__name__.startswith("Prim"):
        return Kind.DIM
    if type(kind).__name__.startswith("Shape"):
        return Kind.SHAPE
    shape = getattr(kind, "shape", relax.ShapeExpr([]))
    if shape is None:
        return Kind.SHAPELESS
    is_known = all(any(map(dim.same_as, known)) for dim in _dims_in(kind))
    return Kind.USUAL if is_known and isinstance(shape, relax.ShapeExpr) else Kind.UNSIZED


def _layout_of(kind: Any) -> tuple[str | None, tuple[int, ...] | None]:
    """A tensor's dtype, and its shape if that is all numbers."""
    if not type(kind).__name__.startswith("Tensor"):
        return None, None
    dtype, sizes = getattr(kind.dtype, "dtype", kind.dtype), getattr(kind.shape, "values", None)
    is_static = sizes is not None and all(isinstance(each, tirx.IntImm) for each in sizes)
    return str(dtype) if dtype else None, tuple(map(int, sizes or ())) if is_static else None


def _dims_in(kind: Any) -> list[Any]:
    sizes = getattr(getattr(kind, "shape", None), "values", None) or ()
    return [dim for size in sizes for dim in tirx.analysis.undefined_vars(size)]


def _takes_a_branch(frame: FrameType) -> bool:
    takes_graph = any(isinstance(v, GraphProto) for v in _locals_in_frontend(frame).values())
    return takes_graph and bool(frame.f_back and _nodes_in(frame.f_back))


class _ReachedError(Exception):
    """Ends an import at the code that was sought."""


def _first_call(model: ModelProto, is_sought: Callable[[FrameType], bool]) -> Place | None:
    """Where the import first calls such a function. That one does not run."""
    found: list[CodeType] = []

    def watch(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and is_sought(frame):
            found.append(frame.f_code)
            raise _ReachedError

    with _watching(watch):
        _on_import(model, lambda outcome: None)
    if not found:
        return None
    code = found[0]
    line = statements.line_of_def(code.co_filename, code.co_firstlineno)
    return _place(code.co_filename, line, code.co_qualname)


@contextlib.contextmanager
def _watching(watch: Callable[[FrameType, str, object], None]) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(before)


def _place(file: str, line: int, function: str) -> Place:
    return Place(Path(os.path.relpath(file, _PACKAGE)).as_posix(), line, function)


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _locals_in_frontend(frame: FrameType) -> dict[str, Any]:
    return dict(frame.f_locals) if frame.f_code.co_filename.startswith(_FRONTEND_FOLDER) else {}


def _nodes_in(frame: FrameType) -> list[NodeProto]:
    return [each for each in _locals_in_frontend(frame).values() if isinstance(each, NodeProto)]


def _converter_in(frame: FrameType) -> type | None:
    """Converters are classes, and all their code is in class methods."""
    converter = _locals_in_frontend(frame).get("cls")
    return converter if isinstance(converter, type) else None


def _strings_in(converter: type) -> set[str]:
    names = vars(sys.modules[converter.__module__])
    reached: list[Any] = [converter]
    for each in reached:
        reached += [part for part in _parts(each, names) if not any(part is r for r in reached)]
    return {each for each in reached if isinstance(each, str)}


def _parts(thing: Any, names: dict[str, Any]) -> list[Any]:
    """What a class, a function or its code holds or refers to, within the module of `names`."""
    if isinstance(thing, CodeType):
        # The names of a call's keywords are constants too, and `x.Add` is not the global `Add`.
        steps = itertools.pairwise(dis.get_instructions(thing))
        return [
            step.argval if step.opname == "LOAD_CONST" else names.get(step.argval)
            for step, following in steps
            if step.opname in ("LOAD_CONST", "LOAD_GLOBAL") and following.opname != "CALL_KW"
        ]
    if isinstance(thing, tuple | frozenset):
        return list(thing)
    if getattr(thing, "__module__", None) != names["__name__"]:
        return []
    if isinstance(thing, type):
        return [*thing.__bases__, *vars(thing).values()]
    code = getattr(getattr(thing, "__func__", thing), "__code__", None)
    return [code] if code else []


def _model(*ops: str, reading: str = "x") -> ModelProto:
    nodes = [helper.make_node(op, [reading], [f"y{at}"]) for at, op in enumerate(ops)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ("x", "y0"))
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y]))


def _on_import(model: ModelProto, read: Callable[[Any], T]) -> T:
    """What `read` makes of the module, or of the exception. No log hears of the experiment."""
    with _without_stderr():
        try:
            with in_tvm():
                return read(from_onnx(model))
        except (TvmError, _ReachedError) as raised:
            error = raised.error if isinstance(raised, TvmError) else raised
            found = read(error)
            # TVM's builder complains when it is freed, so that must be now.
            traceback.clear_frames(error.__traceback__)
            return found


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    kept = os.dup(2)
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _refusal(*ops: str) -> str:
    # With an input that does not exist, no converter can be called on a node that is not valid.
    return _on_import(_model(*ops, _UNKNOWN, reading="nothing"), repr)


def _tells_missing() -> bool:
    return _refusal("Relu") == _refusal() != _refusal(_ALSO_UNKNOWN)


def _tells_node() -> bool:
    def names_it(error: object) -> bool:
        nodes = importing_nodes(error) if isinstance(error, Exception) else []
        return [node.op_type for node in nodes[-1:]] == ["Relu"]

    return _on_import(_model("Relu", reading="nothing"), names_it)


def _tells_type() -> bool:
    def has_shape(module: object) -> bool:
        return isinstance(module, tvm.IRModule) and hasattr(_type_of_result(module), "shape")

    return _on_import(_model("Relu"), has_shape)
