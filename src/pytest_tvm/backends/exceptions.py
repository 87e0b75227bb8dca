"""Reading a TVM exception: the node behind it, and wording that stays the same for one bug."""

import linecache
import re
import traceback
from pathlib import PurePath

from onnx import ModelProto, NodeProto

from pytest_tvm.backends.frontend_source import sharers_of
from pytest_tvm.core.errors import is_our_file
from pytest_tvm.core.symptom import Raised, SharedCode
from pytest_tvm.core.text import shorten
from pytest_tvm.models.graph import all_graphs

#: The file name of the lines that call a user's pipeline.
USERS_STEP = "<the call of your pipeline>"
#: Words that models also use as names. They are always left out, so that names cannot matter.
_COMMON_NAMES = frozenset(
    "input inputs output outputs data shape mask weight bias size axis axes index indices scale "
    "value values batch length width height condition tensor result".split()
)
#: TVM prints an operator with its whole schema, which would push the reason out of sight.
_PRINTED_OPERATOR = re.compile(r'ir\.Op\(span=.*?name="([\w.]+)".*?support_level=\d+\)')
#: How TVM's frontend words a refusal that it means. An internal check is never one.
_STATED_LIMIT = re.compile(
    r"NotImplementedError\b|(?:ValueError|AssertionError|OpAttribute\w+): .*?(?i:"
    r"\b(?:not (?:yet |currently )?support|(?:is|are|currently) unsupported|only\b.*\bsupport"
    r"|support(?:s|ed) only|requires a statically|must be a constant|must be \w+ for relax"
    r"|cannot handle))"
)


def importing_nodes(error: BaseException) -> list[NodeProto]:
    """The node that was being converted, after the If nodes that hold it."""
    nodes = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in ("_construct_nodes", "_convert_subgraph"):
            nodes.append(frame.f_locals.get("node"))
    return [node for node in nodes if isinstance(node, NodeProto)]


def summary(error: BaseException) -> str:
    text = _PRINTED_OPERATOR.sub(r"\1", " ".join(str(error).split()))
    return shorten(f"{type(error).__name__}: {text}".rstrip(": "), 300)


def backtrace(error: BaseException) -> str:
    """From where TVM was entered: the plugin's own frames say nothing about the fault."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not _is_ours(f.filename)]
    lines = [
        f"  {_short_path(frame.filename)}:{frame.lineno} in {shorten(frame.name, 90)}"
        for frame in frames[-12:]
    ]
    return "\n".join([*lines, shorten(f"{type(error).__name__}: {error}", 3000)])


def raised(error: BaseException, model: ModelProto) -> Raised:
    """What stays the same about an exception, whichever model sets the bug off."""
    every = [f for f in traceback.extract_tb(error.__traceback__) if not _is_ours(f.filename)]
    # Whether the frames that unpack a call's arguments are listed depends on apache-tvm-ffi.
    frames = list(every)
    while frames and frames[-1].filename.endswith("function_details.h"):
        frames.pop()
    place, words = _place_and_words(frames, error, model)
    return Raised(
        type(error).__name__,
        place,
        words,
        is_deliberate=place.isidentifier() and words.startswith(("raise ", "assert ")),
        is_stated_limit=bool(_STATED_LIMIT.match(summary(error))),
        refuses_shape=place == "_construct_nodes" and "ShapeExpr" in words,
        in_lowering="tvm/topi/" in backtrace(error),
        shared=_shared_code(error),
        unpacker=_place_and_words(every, error, model) if every != frames else None,
    )


def _place_and_words(
    frames: list[traceback.FrameSummary], error: BaseException, model: ModelProto
) -> tuple[str, str]:
    if frames and frames[-1].filename.endswith(".py") and (code := _statement(frames[-1])):
        # The statement that raised is the message before any name or size was filled in.
        return frames[-1].name, code
    return PurePath(frames[-1].filename).name if frames else "", _stable_words(str(error), model)


def _shared_code(error: BaseException) -> SharedCode | None:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    last = traceback.extract_tb(error.__traceback__)[-1]
    if PurePath(last.filename).name != "onnx_frontend.py" or "cls" not in frame.f_locals:
        return None
    statement = _statement(last)
    name = statement and sharers_of(statement)
    return SharedCode(name, statement) if name else None


def relax_operator(error: BaseException) -> str | None:
    named = re.search(r"\b(?:relax|R)\.([a-z][a-z_.0-9]*)", str(error))
    return named[1] if named else None


def _statement(frame: traceback.FrameSummary) -> str:
    first = frame.lineno or 0
    lines = (
        linecache.getline(frame.filename, n) for n in range(first, (frame.end_lineno or 0) + 1)
    )
    return " ".join("".join(lines).split())


def _stable_words(message: str, model: ModelProto) -> str:
    check = re.match(r"Check failed: (.*?)(?: is false| \([^()]* vs\. |\s*: )", message)
    prose = message[check.end() :] if check else message
    prose = re.split(r"[(\[{\"'`\n]", prose.lstrip(": "), maxsplit=1)[0]
    names = _names_in(model) | _COMMON_NAMES
    words = [word.strip(".,:;") for word in prose.split()[:12]]
    kept = [word for word in words if word.isalpha() and len(word) > 2 and word not in names]
    return " ".join(filter(None, [check and check[1], *kept[:6]]))


def _names_in(model: ModelProto) -> set[str]:
    """Only inputs and their dims keep their names in Relax."""
    inputs = [value for graph in all_graphs(model.graph) for value in graph.input]
    dims = (dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim)
    names = [*(value.name for value in inputs), *dims]
    return {word for name in names for word in re.findall(r"[^\W\d_]+", name)}


def _is_ours(filename: str) -> bool:
    return filename == USERS_STEP or is_our_file(filename)


def _short_path(filename: str) -> str:
    """Bug reports are public, so the folders above the package stay out."""
    parts = PurePath(filename).parts
    starts = [index for index, part in enumerate(parts) if part in ("tvm", "tvm_ffi", "src")]
    return "/".join(parts[starts[-1] if starts else -1 :])
