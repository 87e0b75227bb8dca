"""The named ways to change a model before TVM sees it, and how --tvm-rewrite spells them."""

import re
from dataclasses import dataclass
from importlib.util import find_spec

from pytest_tvm.core.errors import did_you_mean

NO_REWRITE = "none"
_USERS = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_OURS, _BACKENDS = "pytest_tvm.rewrites", "pytest_tvm.backends"


@dataclass(frozen=True)
class Rewriter:
    """A function from a model to a model. The worker imports it when it is first needed."""

    function: str
    #: Whether it does more once the dims are frozen, so that a static case freezes them first.
    wants_sizes: bool = False
    #: Whether it must be given the large weights, which otherwise stay on disk.
    wants_weights: bool = False
    #: Whether "name.Operator" confines it to one operator.
    takes_operator: bool = False
    #: Python that does the same without this plugin. "{}" stands for the opset.
    line: str = ""

    @property
    def slow_imports(self) -> list[str]:
        """What is worth importing once, for all later workers."""
        if self.function.startswith(_OURS) and not self.line:  # else it is seldom needed
            return ["onnx_ir.passes.common"]
        return ["onnxslim"] if "onnxslim" in self.line and find_spec("onnxslim") else []


BUILT_IN_REWRITES = {
    # Arithmetic on sizes, worked out or restated.
    "fold": Rewriter(f"{_OURS}.fold.folding:fold", wants_sizes=True),
    # onnxslim, and onnxruntime's basic optimiser.
    "simplify": Rewriter(
        f"{_BACKENDS}.simplifier:simplified", True, True, line="model = onnxslim.slim(model)"
    ),
    "optimize": Rewriter(f"{_BACKENDS}.simplifier:optimized", True, True),
    # The model's local functions.
    "inline": Rewriter(
        "onnx.inliner:inline_local_functions",
        line="model = onnx.inliner.inline_local_functions(model)",
    ),
    # Spelled with its number, as in "opset17".
    "opset": Rewriter(
        f"{_OURS}.opsets.conversion:to_opset",
        line="model = onnx.version_converter.convert_version(model, {})",
    ),
    # Operators that ONNX defines by a function body.
    "expand": Rewriter(f"{_OURS}.function_bodies:expand_function_bodies", takes_operator=True),
    # LSTM, GRU and RNN.
    "unroll": Rewriter(f"{_OURS}.recurrent:unroll_recurrent", wants_sizes=True),
    # The operators that onnxruntime's optimisers write.
    "unfuse": Rewriter(f"{_OURS}.fused:unfuse_contrib", wants_sizes=True),
    # The operators of ai.onnx.ml.
    "classical": Rewriter(f"{_OURS}.classical:lower_classical"),
    # Nodes that TVM is known to refuse or get wrong.
    "equivalents": Rewriter(
        f"{_OURS}.equivalents:apply_equivalents", wants_sizes=True, takes_operator=True
    ),
}


@dataclass(frozen=True)
class RewriteStep:
    """One of the rewrites that "+" joins."""

    #: A built-in one, or package.module:function.
    name: str
    opset: int | None = None
    operator: str | None = None

    @property
    def is_users(self) -> bool:
        return self.name not in BUILT_IN_REWRITES

    @property
    def rewriter(self) -> Rewriter:
        return BUILT_IN_REWRITES.get(self.name) or Rewriter(self.name, wants_weights=True)

    def __str__(self) -> str:
        return f"{self.name}{self.opset or ''}" + (f".{self.operator}" if self.operator else "")


Steps = tuple[RewriteStep, ...]


def parse_rewrite(text: str) -> Steps:
    """Raises ValueError for a name that is not known."""
    words = [word.strip() for word in text.split("+")]
    return tuple(_step(word) for word in words if word.lower() != NO_REWRITE)


def spelled(steps: Steps) -> str:
    return "+".join(map(str, steps)) or NO_REWRITE


def _step(word: str) -> RewriteStep:
    if _USERS.fullmatch(word):
        return RewriteStep(word)
    if number := re.fullmatch(r"opset[ =_-]?([1-9][0-9]{0,3})", word.lower()):
        return RewriteStep("opset", opset=int(number[1]))
    name, _, operator = word.partition(".")
    rewriter = BUILT_IN_REWRITES.get(name := name.lower())
    fits = not operator or (rewriter and rewriter.takes_operator and operator.isidentifier())
    if rewriter and fits and name != "opset":
        return RewriteStep(name, operator=operator or None)
    names = ["opset17" if each == "opset" else each for each in BUILT_IN_REWRITES]
    nearest = did_you_mean(word, [NO_REWRITE, *names])
    if "," in word:
        nearest = " Join rewrites with +, or give each by itself to get a case for each."
    raise ValueError(
        f"there is no rewrite {word!r}.{nearest} A rewrite is "
        f"{', '.join(names)}, {NO_REWRITE} or package.module:function"
    )
