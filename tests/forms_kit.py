"""Seeded models of one node each, drawn over the attributes that the plain forms must honour."""

import random
import zlib

import numpy as np
from onnx import TypeProto, helper, numpy_helper, parser, shape_inference

from pytest_tvm.rewrites.classical import lower_classical
from pytest_tvm.rewrites.equivalents import EQUIVALENTS, ON_REQUEST, apply_equivalents
from pytest_tvm.rewrites.function_bodies import expand_function_bodies
from pytest_tvm.rewrites.fused import unfuse_contrib
from pytest_tvm.rewrites.recurrent import unroll_recurrent

#: By name, each family's rewrite and the function that draws one of its models.
FAMILIES = {}
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
#: Batch, sequence and cache. T is the sum of the last two.
SIZES = {"N": 3, "S": 4, "P": 2}


class Fed:
    """A graph input. A plain array becomes an initializer."""

    def __init__(self, array, dims):
        self.array, self.dims = array, dims


class Draw(random.Random):
    """The choices and numbers of one model."""

    def __init__(self, seed, sizes=SIZES, floats=np.float32):
        """The model depends on the seed and the type of floats, and its feed on the sizes too."""
        super().__init__(seed)
        self.numbers, self.inputs = np.random.default_rng(seed).spawn(2)
        self.sizes, self.dtype = sizes | {"T": sizes["S"] + sizes["P"]}, floats

    def pick(self, *options):
        return self.choice(options)

    def maybe(self, value):
        return self.pick(value, None)

    def floats(self, *shape):
        return np.asarray(self.numbers.normal(size=shape), self.dtype)

    def list(self, count):
        return self.floats(count).tolist()

    def ints(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.numbers.integers(low, high, shape), dtype)

    def fed(self, *dims, within=None, dtype=np.int32):
        shape = [self.sizes.get(dim, dim) for dim in dims]
        if within:
            return Fed(np.asarray(self.inputs.integers(*within, shape), dtype), dims)
        return Fed(np.asarray(self.inputs.normal(size=shape), self.dtype), dims)


def one_node(op, operands, outputs="y", opset=17, domain="", **attributes):
    """The model and its feed. In `outputs` each letter names one, and a blank omits one."""
    named = {f"x{index}": each for index, each in enumerate(operands) if each is not None}
    fed = {name: each for name, each in named.items() if isinstance(each, Fed)}
    inputs = [f"x{index}" * (each is not None) for index, each in enumerate(operands)]
    while inputs and not inputs[-1]:
        inputs.pop()
    names = [letter.strip() for letter in outputs]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, names, "it", domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.array.dtype), v.dims)
            for n, v in fed.items()
        ],
        [helper.make_value_info(name, TypeProto()) for name in names if name],
        [numpy_helper.from_array(v, n) for n, v in named.items() if n not in fed],
    )
    imports = {"": opset} | ({domain: 3 if domain == ML else 1} if domain else {})
    opsets = [helper.make_opsetid(*each) for each in imports.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, {name: each.array for name, each in fed.items()}


def drawn(name, seed, sizes=SIZES, floats=np.float32):
    """The family's rewrite, a model and its feed."""
    rewrite, draw = FAMILIES[name]
    return rewrite, *draw(Draw(zlib.crc32(name.encode()) + seed, sizes, floats), name)


def typed(model):
    return shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def family(rewrite, names):
    return lambda draw: FAMILIES.update(dict.fromkeys(names.split(), (rewrite, draw)))


def every_equivalent(model):
    return apply_equivalents(model, EQUIVALENTS | ON_REQUEST)


def scalar(value, dtype=np.float32):
    return np.array(value, dtype)


@family(unroll_recurrent, "LSTM GRU RNN")
def _(d, op):
    gates, count = {"LSTM": (4, 3), "GRU": (3, 2), "RNN": (1, 1)}[op]
    direction, steps = d.pick("forward", "reverse", "bidirectional"), d.pick(1, 3, 5)
    ways = 1 + (direction == "bidirectional")
    operands = [d.fed(steps, "N", 2), *(d.floats(ways, gates * 4, n) / 3 for n in (2, 4))]
    operands += [d.maybe(d.floats(ways, gates * 8)), d.maybe(d.fed("N", within=(0, steps + 1)))]
    operands += [d.maybe(d.fed(ways, "N", 4))]
    attributes = {"direction": direction, "clip": d.maybe(0.8), "hidden_size": 4}
    if op == "LSTM":
        operands += [d.maybe(d.fed(ways, "N", 4)), d.maybe(d.floats(ways, 12) / 9)]
        attributes["input_forget"] = d.maybe(1)
    if op == "GRU":
        attributes["linear_before_reset"] = d.maybe(1)
    if d.maybe(True):
        known = "Relu Tanh Sigmoid Affine LeakyRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
        attributes["activations"] = d.choices(known.split(), k=count * ways)
        for name in "activation_alpha", "activation_beta":
            attributes[name] = [d.uniform(0.2, 0.6) for _ in range(count * ways)]
    outputs = d.pick("y", " h", "yh", *(["yhc", "  c"] if op == "LSTM" else []))
    return one_node(op, operands, outputs, d.pick(9, 12, 14, 22), **attributes)


def _mask(d, keys):
    """The first sequence is empty, and the second padded on the left."""
    match d.pick(None, "lengths", "keys", "pairs"):
        case None:
            return None
        case "lengths":
            mask = d.fed("N", within=(0, d.sizes[keys] + 1))
        case kind:
            mask = d.fed("N", *["S"] * (kind == "pairs"), keys, within=(0, 2))
            mask.array[1:2] = np.arange(d.sizes[keys]) >= d.sizes[keys] - 2
    mask.array[:1] = 0
    return mask


@family(unfuse_contrib, "Attention")
def _(d, op):
    past = d.maybe(d.fed(2, "N", 2, "P", 4))
    widths, keys = (None, "T") if past else (d.maybe([8, 8, 4]), "S")
    width = sum(widths or [24])
    operands = [d.fed("N", "S", 8), d.floats(8, width) / 3, d.floats(width), _mask(d, keys), past]
    operands.append(None if past else d.maybe(d.fed(1, 2, "S", keys)))
    attributes = {"unidirectional": d.maybe(1), "scale": d.maybe(0.3), "qkv_hidden_sizes": widths}
    attributes["mask_filter_value"] = d.maybe(-3.4028234e38)
    outputs = "yp" if past else "y"
    return one_node(op, operands, outputs, d.pick(12, 17), MICROSOFT, num_heads=2, **attributes)


@family(unfuse_contrib, "MultiHeadAttention")
def _(d, op):
    past = d.maybe([d.fed("N", 2, "P", 4), d.fed("N", 2, "P", 4)])
    is_split = not past and d.maybe(True)
    keys = "T" if past or is_split else "S"
    dims = ("N", 2, "T", 4) if is_split else ("N", "S", 8)
    bias = None if is_split else d.maybe(d.floats(24))
    operands = [d.fed("N", "S", 8), d.fed(*dims), d.fed(*dims), bias, _mask(d, keys)]
    operands += [d.maybe(d.fed(1, 2, "S", keys)), *(past or [])]
    attributes = {"unidirectional": d.maybe(1), "scale": d.maybe(0.3)}
    attributes["mask_filter_value"] = d.maybe(-3.4028234e38)
    return one_node(op, operands, "ykv" if past else "y", 18, MICROSOFT, num_heads=2, **attributes)


@family(unfuse_contrib, "GroupQueryAttention")
def _(d, op):
    past, (batch, new, room) = d.maybe("P"), (d.sizes[dim] for dim in "NSP")
    # The cache is full, or has room to spare. Only one sequence may add several tokens to it.
    cached = max(room - d.pick(0, 0, 1, 5), 0) * bool(past and 1 in (new, batch))
    total = cached + new
    if room and 1 not in (new, batch):  # prompts, which an unused cache must have room for
        d.sizes["P"] += new
    last = d.fed("N", within=(0, max(total, 1)))
    operands = d.pick([128, None, None], [64, 32, 32])
    operands = [width and d.fed("N", "S", width) for width in operands]
    operands += [past and d.fed("N", 2, past, 16) for _ in "kv"]
    last.array[:1] = total - 1
    operands += [last, Fed(scalar(total, np.int32), [])]
    attributes = {"softcap": d.maybe(2.0), "local_window_size": d.maybe(2), "scale": d.maybe(0.1)}
    if attributes["local_window_size"] and new > 1:  # onnxruntime's kernels differ on padding
        last.array[:] = total - 1
    if d.maybe(True):
        operands += [d.floats(16, 8), d.floats(16, 8)]
        attributes |= {"do_rotary": 1, "rotary_interleaved": d.maybe(1)}
    return one_node(op, operands, "ykv", 21, MICROSOFT, num_heads=4, kv_num_heads=2, **attributes)


@family(unfuse_contrib, "RotaryEmbedding")
def _(d, op):
    part = d.maybe(4)
    places = d.fed(*d.pick(["N", "S"], [1]), within=(0, 5), dtype=np.int64)
    caches = [d.floats(9, (part or 8) // 2) for _ in "cs"]
    operands = [d.fed(*d.pick(("N", "S", 16), ("N", 2, "S", 8))), places, *caches]
    attributes = {"interleaved": d.maybe(1), "rotary_embedding_dim": part, "num_heads": part and 2}
    return one_node(op, operands, domain=MICROSOFT, **attributes)


@family(unfuse_contrib, "SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _(d, op):
    operands = [d.fed("N", "S", 8), d.fed(*d.pick(["N"], [1], []), "S", 8), d.floats(8)]
    operands += [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in op else 2)]
    return one_node(op, operands, d.pick("y", "y  s"), 14, MICROSOFT, epsilon=d.maybe(0.1))


@family(unfuse_contrib, "SimplifiedLayerNormalization")
def _(d, op):
    axis = d.pick(-1, -2, 1, 2)
    operands = [d.fed("N", 2, 8), d.floats(*(3, 2, 8)[axis:])]
    return one_node(op, operands, opset=d.pick(14, 18), axis=axis, epsilon=d.maybe(0.1))


@family(unfuse_contrib, "EmbedLayerNormalization")
def _(d, op):
    segments, mask = (
        d.maybe(d.fed("N", "S", within=(0, 2))),
        d.maybe(d.fed("N", "S", within=(0, 2))),
    )
    if mask:
        mask.array = -np.sort(-mask.array)
    operands = [d.fed("N", "S", within=(0, 9)), segments, d.floats(9, 8), d.floats(7, 8)]
    operands += [segments and d.floats(2, 8), d.floats(8), d.floats(8), mask]
    operands.append(d.maybe(d.fed(d.pick("N", 1), "S", within=(0, 7))))
    return one_node(op, operands, d.pick("ym", "yms"), domain=MICROSOFT, epsilon=d.maybe(0.1))


@family(unfuse_contrib, "Gelu BiasGelu FastGelu QuickGelu")
def _(d, op):
    bias = {"BiasGelu": d.floats(8), "FastGelu": d.maybe(d.floats(8))}.get(op)
    alpha = d.maybe(1.0) if op == "QuickGelu" else None
    return one_node(op, [d.fed("N", 8), bias], domain=MICROSOFT, alpha=alpha)


@family(unfuse_contrib, "FusedMatMul")
def _(d, op):
    flags = {f"trans{name}": d.maybe(1) for name in ("A", "B", "BatchA", "BatchB")}
    operands = [d.fed(3, 3, 3, 3), d.floats(3, 3, 3, 3)]
    return one_node(op, operands, domain=MICROSOFT, alpha=d.maybe(0.5), **flags)


@family(unfuse_contrib, "FusedConv")
def _(d, op):
    given = {"Relu": None, "LeakyRelu": [0.3], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}
    name, parameters = d.pick(*given.items())
    operands = [
        d.fed("N", 2, 4, 4),
        d.floats(2, 2, 3, 3),
        d.floats(2),
        d.maybe(d.fed("N", 2, 4, 4)),
    ]
    attributes = {"activation": name, "activation_params": parameters, "pads": [1] * 4}
    return one_node(op, operands, opset=d.pick(9, 17), domain=MICROSOFT, **attributes)


@family(unfuse_contrib, "FusedGemm")
def _(d, op):
    name, alpha = d.pick(("Relu", None), ("Tanh", None), ("LeakyRelu", 0.3), ("Elu", 0.5))
    attributes = {"activation": name, "activation_alpha": alpha, "transB": d.maybe(1)}
    operands = [d.fed("N", 4), d.floats(4, 4), d.maybe(d.floats(4))]
    return one_node(op, operands, domain=MICROSOFT, alpha=d.maybe(0.5), **attributes)


def _bytes(d, *shape):
    return d.ints(0, 256, *shape, dtype=np.uint8)


def _fed_bytes(d, *dims):
    return d.fed(*dims, within=(0, 256), dtype=np.uint8)


@family(unfuse_contrib, "DynamicQuantizeMatMul MatMulIntegerToFloat QAttention")
def _(d, op):
    columns = d.pick([], [12])
    w, scale, zero = _bytes(d, 4, 12), np.abs(d.floats(*columns)) / 99, _bytes(d, *columns)
    x, x_scale, x_zero = _fed_bytes(d, "N", "S", 4), scalar(0.01), _bytes(d)
    if op == "QAttention":
        operands = [x, w, d.floats(12), x_scale, scale, d.maybe(d.fed("N", within=(1, 5))), x_zero]
        return one_node(op, [*operands, zero], domain=MICROSOFT, num_heads=2)
    operands = [x, w, x_scale, scale, x_zero] if "Float" in op else [d.fed("N", 4), w, scale]
    return one_node(op, [*operands, d.maybe(zero), d.maybe(d.floats(12))], domain=MICROSOFT)


@family(unfuse_contrib, "QEmbedLayerNormalization")
def _(d, op):
    operands = [d.fed("N", "S", within=(0, 5)), d.fed("N", "S", within=(0, 2))]
    operands += [_bytes(d, *shape) for shape in ([5, 8], [5, 8], [2, 8], [8], [8])]
    operands += [d.maybe(d.fed("N", "S", within=(1, 2)))]
    operands += [scalar(d.uniform(0.01, 0.02)) for _ in range(5)] + [_bytes(d) for _ in range(5)]
    return one_node(op, operands, "ym", domain=MICROSOFT)


@family(unfuse_contrib, "MatMulNBits")
def _(d, op):
    depth, bits = d.pick(32, 40), d.pick(4, 4, 8)
    blocks = -(-depth // 16)
    zeros = d.maybe(_bytes(d, 4, -(-blocks * bits // 8)))
    operands = [d.fed("N", depth), _bytes(d, 4, blocks, 2 * bits), d.floats(4, blocks), zeros]
    return one_node(op, operands, domain=MICROSOFT, K=depth, N=4, bits=bits, block_size=16)


def _table(d, with_nan=False):
    """Whole numbers, so that features fall on thresholds and categories."""
    x = d.fed("N", 4, within=(-1, 3), dtype=d.dtype)
    if with_nan:
        x.array[:1, ::2] = np.nan
    return x


@family(lower_classical, "Scaler Normalizer Binarizer Imputer OneHotEncoder LabelEncoder")
def _(d, op):
    attributes = {
        "Scaler": {"offset": d.list(count := d.pick(1, 4)), "scale": d.list(count)},
        "Normalizer": {"norm": d.pick("MAX", "L1", "L2")},
        "Binarizer": {"threshold": d.maybe(1.0)},
        "Imputer": {
            "imputed_value_floats": d.list(count),
            "replaced_value_float": d.pick(1.0, np.nan),
        },
        "OneHotEncoder": {"cats_int64s": [2, 0]},
        "LabelEncoder": {"keys_floats": [2.0, 0.0], "values_int64s": [7, 5]},
    }[op]
    return one_node(op, [_table(d, op == "Imputer")], domain=ML, **attributes)


@family(lower_classical, "ArrayFeatureExtractor FeatureVectorizer")
def _(d, op):
    if op == "FeatureVectorizer":
        return one_node(op, [_table(d), d.fed("N", 2)], domain=ML, inputdimensions=[4, 2])
    indices = d.fed(*d.pick([2], ["N", 1]), within=(0, 4), dtype=np.int64)
    return one_node(op, [d.pick(_table(d), d.ints(0, 9, 4)), indices], domain=ML)


@family(lower_classical, "LinearRegressor LinearClassifier")
def _(d, op):
    columns = d.pick(1, 2, 3)
    attributes = {"coefficients": d.list(4 * columns), "intercepts": d.list(columns)}
    if op == "LinearRegressor":
        attributes["post_transform"] = d.pick("NONE", "LOGISTIC", "SOFTMAX")
        return one_node(op, [_table(d)], domain=ML, targets=columns, **attributes)
    attributes |= {"classlabels_ints": [7, 4, 5][: max(columns, 2)]}
    transform = d.pick("NONE", "LOGISTIC", "SOFTMAX")
    return one_node(op, [_table(d)], "ls", domain=ML, post_transform=transform, **attributes)


@family(lower_classical, "SVMRegressor SVMClassifier")
def _(d, op):
    kernel = d.pick("LINEAR", "POLY", "RBF", "SIGMOID")
    attributes = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3],
        "support_vectors": d.list(20),
    }
    if op == "SVMRegressor":
        attributes |= {"n_supports": 5, "coefficients": d.list(5), "one_class": d.maybe(1)}
        return one_node(op, [_table(d)], domain=ML, rho=d.list(1), **attributes)
    counts, pairs = d.pick(([2, 3], 1), ([2, 1, 2], 3))
    attributes |= {"coefficients": d.list(5 * len(counts) - 5), "rho": d.list(pairs)}
    attributes |= {"vectors_per_class": counts, "classlabels_ints": [7, 4, 5][: len(counts)]}
    return one_node(op, [_table(d)], "ls", domain=ML, **attributes)


@family(lower_classical, "TreeEnsembleRegressor TreeEnsembleClassifier")
def _(d, op):
    columns, rows, votes = d.pick(1, 3), [], []
    is_positive = d.maybe(True)
    for tree in range(3):
        branches = d.pick(0, 2, 5)
        for node in range(2 * branches + 1):
            mode = "BRANCH_" + d.pick("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
            way = (mode, 2 * node + 1, 2 * node + 2) if node < branches else ("LEAF", 0, 0)
            rows.append((tree, node, *way, d.randrange(4), d.pick(0.0, 1.0), d.pick(0, 1)))
            for column in range(columns * (node >= branches)):
                votes.append((tree, node, column, d.uniform(0 if is_positive else -0.3, 0.3)))
    names = "treeids nodeids modes truenodeids falsenodeids featureids values"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    prefix = "target" if "Regressor" in op else "class"
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    attributes = dict(
        zip(names, [*zip(*rows, strict=True), *zip(*votes, strict=True)], strict=True)
    )
    attributes["base_values"] = d.maybe(d.list(columns))
    if prefix == "target":
        attributes |= {
            "n_targets": columns,
            "post_transform": d.pick("NONE", "LOGISTIC", "SOFTMAX"),
            "aggregate_function": d.pick("SUM", "AVERAGE", "MIN", "MAX"),
        }
        return one_node(op, [_table(d, True)], domain=ML, **attributes)
    attributes["classlabels_int64s"] = [7, 4, 5][: max(columns, 2)]
    attributes["post_transform"] = d.pick("NONE", "LOGISTIC", "SOFTMAX")
    return one_node(op, [_table(d, True)], "ls", d.pick(9, 17), ML, **attributes)


@family(expand_function_bodies, "Celu HardSigmoid HardSwish Mish Softmax LayerNormalization:body")
def _(d, op):
    op = op.removesuffix(":body")
    if op == "LayerNormalization":
        return one_node(op, [d.fed(3, 4), d.floats(4)], d.pick("y", "ym", "y r"), d.pick(17, 18))
    attributes = {"Celu": {"alpha": d.maybe(0.5)}, "Softmax": {"axis": d.maybe(0)}}.get(op, {})
    return one_node(
        op,
        [d.fed("N", 4)],
        opset=18 if op in ("HardSigmoid", "Mish") else d.pick(14, 18),
        **attributes,
    )


@family(apply_equivalents, "Attention:onnx")
def _(d, _):
    shared, past, is_merged = d.pick(1, 2, 4), d.maybe("P"), d.maybe(True)
    operands = [
        d.fed("N", "S", 4 * n) if is_merged else d.fed("N", n, "S", 4) for n in (4, shared, shared)
    ]
    dims = *d.pick(["N", 1], []), "S", "T" if past else "S"
    operands += [d.pick(None, d.fed(*dims), d.fed(*dims, within=(0, 2), dtype=bool))]
    operands += [past and d.fed("N", shared, past, 4) for _ in "kv"]
    attributes = {"is_causal": d.maybe(1), "scale": d.maybe(0.3), "softcap": d.maybe(2.0)}
    attributes |= {"q_num_heads": 4, "kv_num_heads": shared} if is_merged else {}
    return one_node("Attention", operands, "ykv" if past else "y", 23, **attributes)


@family(apply_equivalents, "RotaryEmbedding:onnx")
def _(d, _):
    part, places = d.maybe(4), d.maybe(d.fed("N", "S", within=(0, 9), dtype=np.int64))
    caches = [d.fed(*([9] if places else "NS"), (part or 8) // 2) for _ in "cs"]
    operands = [d.fed(*d.pick(("N", "S", 16), ("N", 2, "S", 8))), *caches, places]
    attributes = {"interleaved": d.maybe(1), "rotary_embedding_dim": part, "num_heads": 2}
    return one_node("RotaryEmbedding", operands, opset=23, **attributes)


@family(apply_equivalents, "Pow")
def _(d, op):
    base = d.fed("N", 2, within=(-4, 5), dtype=d.pick(np.float32, np.int32, np.int64))
    exponent = d.ints(0, 4, *d.pick([], [2]), dtype=d.pick(np.int32, np.int64, np.float64))
    return one_node(op, [base, exponent])


@family(apply_equivalents, "MaxPool AveragePool")
def _(d, op):
    mode, size, stride = d.pick("SAME_LOWER", "SAME_UPPER"), "T", 1
    if op == "MaxPool" and d.maybe(True):
        mode, size, stride = "SAME_LOWER", d.pick(5, 6, 7), d.pick(1, 2)
    kernel = [d.pick(2, 3, 4), d.pick(2, 3)]
    operands = [d.fed("N", 2, size, 5)]
    return one_node(op, operands, auto_pad=mode, kernel_shape=kernel, strides=[stride, 2])


@family(apply_equivalents, "Resize")
def _(d, op):
    mode = d.pick("nearest", "linear", "cubic")
    coordinates = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    attributes = {"coordinate_transformation_mode": d.pick(*coordinates.split()), "axes": [2, 3]}
    if mode == "nearest":
        attributes["nearest_mode"] = d.pick("floor", "ceil", "round_prefer_ceil", None)
        attributes["axes"] = d.pick([1, 2], [3, 2])
    elif d.maybe(True):
        attributes["antialias"] = 1
    elif mode == "cubic":
        attributes |= {"exclude_outside": d.maybe(1), "cubic_coeff_a": d.maybe(-0.5)}
    target = [scalar([d.pick(0.5, 0.7, 1.38, 2) for _ in "hw"])]
    if d.maybe(True):
        target = [None, d.ints(2, 10, 2)]
        attributes["keep_aspect_ratio_policy"] = d.pick("stretch", "not_larger", "not_smaller")
    return one_node(op, [d.fed("N", 3, 5, 6), None, *target], opset=19, mode=mode, **attributes)


@family(apply_equivalents, "Upsample")
def _(d, _):
    op, opset = d.pick(("Upsample", 9), ("Resize", 10))
    scales = scalar([1, 1, d.pick(1.5, 2), d.pick(2, 3, 0.6 if opset == 10 else 1)])
    return one_node(
        op, [d.fed("N", 2, 4, 5), scales], opset=opset, mode=d.pick("nearest", "linear")
    )


@family(apply_equivalents, "Loop Scan")
def _(d, op):
    if op == "Scan":
        body = """b (float[3] s, float[3] row) => (float[3] t, float[3] u) <float k = {0.5}> {
          h = Mul (s, k)  t = Add (h, row)  u = Neg (t) }"""
        names = "input_axes input_directions output_axes output_directions".split()
        attributes = {f"scan_{name}": d.pick(None, [0], [1]) for name in names}
        operands, attributes["num_scan_inputs"] = [d.fed(3), d.fed(3, 3)], 1
    else:
        body = """b (int64 i, bool c, float[N] s) => (bool d, float[N] t, float[N] u) {
          d = Identity (c)  f = Cast <to = 1> (i)  t = Add (s, f)  u = Mul (t, x2) }"""
        operands, attributes = [d.ints(1, 20), d.maybe(scalar(True, bool)), d.fed("N")], {}
    return one_node(op, operands, "yz", body=parser.parse_graph(body), **attributes)


@family(apply_equivalents, "STFT")
def _(d, op):
    size = d.pick(3, 4)
    window = d.maybe(d.floats(size))
    length = scalar(size, np.int64) if window is None else None
    operands = [d.fed("N", d.pick("T", 9), 1), d.ints(1, 3), window, length]
    return one_node(op, operands, onesided=d.maybe(0))


@family(apply_equivalents, "ConvInteger QLinearConv QLinearMatMul")
def _(d, op):
    if op == "QLinearMatMul":
        x, w, channels, attributes = _fed_bytes(d, "N", 4), _bytes(d, 4, 2), d.pick([], [2]), {}
    else:
        depth, groups, channels = d.pick(2, 60), d.pick(1, 2), d.pick([], [2])
        x, w = _fed_bytes(d, "N", depth * groups, 4, 4), _bytes(d, 2, depth, 3, 3)
        attributes = {"pads": d.maybe([1, 0, 1, 2]), "strides": d.maybe([2, 1]), "group": groups}
    if op == "ConvInteger":
        return one_node(op, [x, w, d.maybe(_bytes(d)), d.maybe(_bytes(d))], **attributes)
    operands = [x, scalar(0.013), _bytes(d), w, scalar(np.abs(d.floats(*channels)) / 9)]
    operands += [np.full(channels, d.randrange(256), np.uint8), scalar(0.7), _bytes(d)]
    bias = d.maybe(d.ints(-999, 999, 2, dtype=np.int32)) if attributes else None
    return one_node(op, [*operands, bias], **attributes)


@family(apply_equivalents, "LayerNormalization")
def _(d, op):
    shape, outputs = d.pick(([1], "y"), ([4], "ymr"), ([4], "y r"))
    operands = [d.fed("N", 4), d.floats(*shape), d.maybe(d.floats(*shape))]
    return one_node(op, operands, outputs, d.pick(17, 18), axis=d.pick(-1, 1))


@family(apply_equivalents, "OneHot")
def _(d, op):
    indices = d.fed("N", 2, within=(-5, 6), dtype=np.int64)
    depth, values = d.pick((np.int64, np.float32), (np.float32, np.int32))
    operands = [indices, scalar(d.pick(4, [4]), depth), scalar([2, 5], values)]
    return one_node(op, operands, axis=d.pick(None, 0, 1, -2))


@family(apply_equivalents, "ScatterElements")
def _(d, op):
    indices = Fed(scalar([[[2], [0]], [[-2], [2]]], np.int64), [2, 2, 1])
    operands = [d.fed(3, 3, 3), indices, d.fed(2, 2, 1)]
    return one_node(
        op, operands, opset=18, axis=d.pick(0, 1, -1), reduction=d.pick(None, "add", "max")
    )


@family(apply_equivalents, "Dropout LpNormalization ReduceMean Slice Squeeze TopK")
def _(d, op):
    x, axis = d.fed("N", 5), d.pick(1, -1)
    return {
        "Dropout": lambda: one_node(op, [x], "ym"),
        "LpNormalization": lambda: one_node(op, [x], p=d.pick(1, 2), axis=d.pick(0, -1)),
        "ReduceMean": lambda: one_node(op, [d.fed("N", 5, within=(-9, 9))], axes=d.maybe([axis])),
        "Slice": lambda: one_node(
            op, [x], opset=9, axes=[1], starts=[d.pick(1, -3)], ends=[d.pick(-1, 99)]
        ),
        "Squeeze": lambda: one_node(
            op, [Fed(d.floats(1, 5, 1), ["A", 5, 1]), scalar(d.pick([0], [-1, 0]), np.int64)]
        ),
        "TopK": lambda: one_node(
            op, [x, scalar([1], np.int64)], "vi", sorted=0, largest=d.maybe(0)
        ),
    }[op]()


@family(every_equivalent, "IsInf Max Min Relu")
def _(d, op):
    operands = [d.fed("N", 4) for _ in range(d.pick(2, 3) if op[0] == "M" else 1)]
    d.choice(operands).array[:1, :3] = np.nan, np.inf, -np.inf
    signs = d.pick((0, 1), (1, 0), (0, 0)) if op == "IsInf" else (None, None)
    return one_node(op, operands, detect_negative=signs[0], detect_positive=signs[1])
