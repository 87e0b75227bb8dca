"""All that leans on what TVM does not promise: private names, wording, and its frontend's layout.

Users run nightly builds, so an answer comes from an experiment or from structure wherever it can,
and not from a name. `degraded` says what no longer works on the TVM at hand.
"""

import ast
import contextlib
import dis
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
from onnx import ModelProto, NodeProto, TensorProto, helper
from tvm.relax.frontend.onnx import from_onnx

from pytest_tvm.backends import statements
from pytest_tvm.backends.tvm_error import TvmError, in_tvm
from pytest_tvm.core.symptom import SharedCode

T = TypeVar("T")

_FRONTEND = from_onnx.__code__.co_filename
_FRONTEND_FOLDER = str(Path(_FRONTEND).parent)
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
    r"|support(?:s|ed) only|requires a statically|must be a constant|must be \w+ for relax"
    r"|cannot handle))"
)
_FAILED_CHECK = re.compile(r"Check failed: (.*?)(?: is false| \([^()]* vs\. |\s*: )")


def degraded() -> list[str]:
    """What does not work on this TVM, each as its effect on a run."""
    works = {
        "a missing converter is an import error, which `expand` cannot cure": _tells_missing(),
        "an import error does not name its node": _tells_node(),
        "a result without a shape is not traced to the node that made it": _tells_type(),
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

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        importing()
    finally:
        sys.setprofile(before)
    return _strings_in(seen[0]) if seen else None


def kind_of_result(module: Any) -> str:
    """Of the one value that the module returns: "dim", "shapeless" or "usual"."""
    kind = _type_of_result(module)
    if type(kind).__name__.startswith("Prim"):
        return "dim"
    return "shapeless" if getattr(kind, "shape", True) is None else "usual"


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


def is_stated_limit(summary: str) -> bool:
    """Whether the frontend says that it does not support this. It sets only a fault's gravity."""
    return bool(_STATED_LIMIT.match(summary))


def split_check(message: str) -> tuple[str, str]:
    """The condition of a failed C++ check, if it is one, and the rest of the message."""
    check = _FAILED_CHECK.match(message)
    return (check[1], message[check.end() :]) if check else ("", message)


def relax_operator(error: BaseException) -> str | None:
    """The first that the message names."""
    named = re.search(r"\b(?:relax|R)\.([a-z][a-z_.0-9]*)", str(error))
    return named[1] if named else None


def is_unpacker(filename: str) -> bool:
    """Whether a frame only unpacks a C++ call's arguments. Some apache-tvm-ffi list those."""
    return filename.endswith("function_details.h")


def is_in_lowering(backtrace: str) -> bool:
    return "tvm/topi/" in backtrace


def _function(name: str) -> Any:
    return tvm.get_global_func(name, allow_missing=True)


def _type_of_result(module: Any) -> Any:
    result = module["main"].body.body
    return getattr(result, "ty", None) or getattr(result, "struct_info", None)  # before 0.26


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
        except TvmError as raised:
            found = read(raised.error)
            # TVM's builder complains when it is freed, so that must be now.
            traceback.clear_frames(raised.error.__traceback__)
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
