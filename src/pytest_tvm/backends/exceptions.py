"""Reading a TVM exception: its summary, and the facts that stay the same for one bug."""

import hashlib
import re
import traceback
from pathlib import PurePath

from onnx import ModelProto

from pytest_tvm.backends import internals, statements
from pytest_tvm.core.errors import is_our_file
from pytest_tvm.core.symptom import Raised
from pytest_tvm.core.text import shorten
from pytest_tvm.models.graph import all_graphs

#: The file name of the lines that call a user's pipeline.
USERS_STEP = "<the call of your pipeline>"
#: Words that models also use as names. They are always left out, so that names cannot matter.
_COMMON_NAMES = frozenset(
    "input inputs output outputs data shape mask weight bias size axis axes index indices scale "
    "value values batch length width height condition tensor result".split()
)


def summary(error: BaseException) -> str:
    text = internals.with_short_operators(" ".join(str(error).split()))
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
    frames = list(every)
    while frames and internals.is_unpacker(frames[-1].filename):
        frames.pop()
    place, words = _place_and_words(frames, error, model)
    last = frames[-1] if frames else traceback.FrameSummary("", 0, "")
    is_python = last.filename.endswith(".py")
    skeleton = statements.skeleton_at(last.filename, last.lineno or 0) if is_python else None
    is_deliberate = place.isidentifier() and words.startswith(("raise ", "assert "))
    lasting = (*skeleton,) if skeleton else _lasting_of_native(last, error, words)
    return Raised(
        type(error).__name__,
        place,
        words,
        way=hashlib.sha256(repr(lasting).encode()).hexdigest()[:6],
        is_deliberate=is_deliberate,
        is_stated_limit=is_deliberate and internals.is_stated_limit(error, summary(error)),
        refuses_shape=bool(
            is_deliberate and skeleton and internals.refuses_shape(error, skeleton.guard)
        ),
        in_lowering=internals.is_in_lowering(backtrace(error)),
        refuses_call=internals.is_operators_check(last.filename),
        shared=internals.shared_code(error, _statement(last)),
        places=internals.places_of(error),
        gist=_gist(error, words),
        unpacker=_place_and_words(every, error, model) if every != frames else None,
    )


def _gist(error: BaseException, statement: str) -> str:
    """The message's first sentence, or what failed if there is none."""
    check, prose = internals.check_and_prose(error)
    sentence = re.split(r"\.\s|\.$|\.(?=[A-Z][a-z]+,)|\n", prose, maxsplit=1)[0]
    if isinstance(error, LookupError | AttributeError):  # their words say nothing alone
        return f"{type(error).__name__}: {sentence}"
    return sentence.strip() or (f"the check {check} fails" if check else f"{statement} fails")


def _lasting_of_native(
    frame: traceback.FrameSummary, error: BaseException, words: str
) -> tuple[object, ...]:
    """C++ has no source at hand. Its check, or else its line, tells two errors in a file apart."""
    file = PurePath(frame.filename)
    is_placed = file.suffix in (".cc", ".h") and frame.lineno
    return file.name, internals.split_check(str(error))[0] or (frame.lineno if is_placed else words)


def _place_and_words(
    frames: list[traceback.FrameSummary], error: BaseException, model: ModelProto
) -> tuple[str, str]:
    if frames and frames[-1].filename.endswith(".py") and (code := _statement(frames[-1])):
        # The statement that raised is the message before any name or size was filled in.
        return frames[-1].name, code
    return PurePath(frames[-1].filename).name if frames else "", _stable_words(str(error), model)


def _statement(frame: traceback.FrameSummary) -> str:
    return statements.text(frame.filename, frame.lineno, frame.end_lineno)


def _stable_words(message: str, model: ModelProto) -> str:
    check, prose = internals.split_check(message)
    prose = re.split(r"[(\[{\"'`\n]", prose.lstrip(": "), maxsplit=1)[0]
    names = _names_in(model) | _COMMON_NAMES
    words = [word.strip(".,:;") for word in prose.split()[:12]]
    kept = [word for word in words if word.isalpha() and len(word) > 2 and word not in names]
    return " ".join(filter(None, [check, *kept[:6]]))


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
