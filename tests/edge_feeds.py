"""The feeds on which a form is most likely to differ from its operator."""

import json
import pickle
import shutil

import numpy as np
import plain_pairs
from forms_kit import SIZES, drawn

from pytest_tvm.core.jobs import RunScript
from pytest_tvm.models.usage import Usage
from pytest_tvm.models.value_edges import InputEdges, Kind

EDGE_SIZES = [
    {"S": 1},
    {"N": 1, "S": 5, "P": 7},
    {"S": 1, "P": 7},
    {"P": 0},
    {"N": 1, "S": 1, "P": 0},
    {"N": 0},
]


def _with_first(array, value):
    array = array.copy()
    array.flat[:1] = value
    return array


EDGE_VALUES = {
    "large": lambda x: x * 300,
    "ties": np.round,
    "zeros": np.zeros_like,
    "nan": lambda x: _with_first(x, np.nan),
    "inf": lambda x: _with_first(x, np.inf),
    "-inf": lambda x: _with_first(x, -np.inf),
}
NOT_FINITE = "nan", "inf", "-inf"
#: The feeds that tell nothing about a family.
LEFT_OUT = {
    # onnxruntime itself aborts on an empty batch, and some of its kernels lose a NaN or overflow.
    **dict.fromkeys(["QAttention", "FeatureVectorizer"], ("N=0",)),
    **dict.fromkeys(["GRU", "RNN", "GroupQueryAttention"], ("N=0", *NOT_FINITE)),
    "LSTM": ("N=0", "large", *NOT_FINITE),
    "Attention:onnx": ("large",),
    "DynamicQuantizeMatMul": NOT_FINITE,  # ONNX gives them no quantized value
    # Whether a sum is NaN or infinite depends on its order, and on the terms of weight 0.
    **dict.fromkeys(["LayerNormalization", "LayerNormalization:body", "STFT"], ("inf", "-inf")),
    "Resize": NOT_FINITE,
}


def edge_pair(family, seed, floats=np.float32):
    """A drawn model, the same rewritten, and feeds by name."""
    rewrite, model, usual = drawn(family, seed, floats=floats)
    feeds = {"usual": usual}
    for sizes in EDGE_SIZES:
        feeds[" ".join(f"{dim}={n}" for dim, n in sizes.items())] = drawn(
            family, seed, SIZES | sizes, floats
        )[2]
    names = [name for name, array in usual.items() if array.dtype.kind == "f"]
    for kind, changed in EDGE_VALUES.items() if names else ():
        chosen = names if kind in ("large", "ties", "zeros") else names[:1]
        feeds[kind] = usual | {name: np.asarray(changed(usual[name])) for name in chosen}
    feeds |= _chosen_edges(model, usual, seed)
    left_out = LEFT_OUT.get(family, ())
    return (
        model,
        rewrite(model),
        {n: f for n, f in feeds.items() if n.split(":")[0] not in left_out},
    )


def _chosen_edges(model, usual, seed):
    """The values that a case of this model would get, in one input at a time."""
    usage, shapes = Usage(model), {name: list(array.shape) for name, array in usual.items()}
    short = {Kind.NAN: "nan", Kind.INFINITE: "inf", Kind.LARGE: "large"}
    return {
        f"{short.get(kind, kind.name)}: {name} {index}": usual | {name: array}
        for name in usual
        for kind in Kind
        for index, array in enumerate(
            InputEdges(usage, name, shapes, seed).draws(kind, usual[name])
        )
    }


def faults_in_tvm(lab, pairs):
    """`plain_pairs.faults` in TVM for each of `pairs`, from a script in a worker of its own."""
    script = lab.folder / "plain_pairs.py"
    shutil.copy(plain_pairs.__file__, script)
    (lab.folder / "pairs.pickle").write_bytes(pickle.dumps(pairs))
    assert lab.judge.ask(RunScript(script, lab.folder, 1800, alone=True)) == 0
    return json.loads((lab.folder / "faults.json").read_text("utf-8"))
