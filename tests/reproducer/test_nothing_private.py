"""Marked weights and inputs never reach what is meant for posting, nor does what comes of them."""

import re
import zipfile

import numpy as np
import onnx
import pytest
from harness_kit import proto
from onnx import TensorProto, helper, numpy_helper

from pytest_tvm.core.trial import Origins, Sample
from pytest_tvm.models.cutting import Cutter
from pytest_tvm.models.origins import inherited, private_holders, private_inputs
from pytest_tvm.reduce.made_up import made_up

NUMBERS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
RARE = [TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.INT4, TensorProto.UINT4]
POOL = 'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [3], strides = [2]>'


class Marks:
    """Values that differ with the seed in all but their sign and their power of two."""

    def __init__(self, seed):
        self.random, self.seed, self.made = np.random.default_rng(seed), seed, []

    def __call__(self, dtype, *shape):
        dtype, draw = np.dtype(dtype), self.random.random(shape)
        if dtype.kind == "O":
            values = np.char.add("secret", (draw * 1e6).astype(int).astype(str))
        elif dtype.kind == "b":
            values = draw < 0.5
        else:
            low = 4 if "4" in dtype.name[-1] and dtype.itemsize == 1 else 64
            values = (low if dtype.itemsize == 1 else 16384) * (1.05 + 0.7 * draw)
            values.flat[0] = 7 if low == 4 else values.flat[0]
        self.made.append(np.asarray(values).astype(dtype))
        return self.made[-1]

    def text(self, dtype, count):
        return ", ".join(map(str, self(dtype, count)))


def node(op, *args, **attributes):
    return helper.make_node(op, *args, **attributes)


def of_every_dtype(mark):
    model, feed = proto("(float[2] x) => (float[2] y) { y = Celu (x) }", 21), {"x": mark("f", 2)}
    graph = model.graph
    for dtype in [*NUMBERS, "bool", *map(helper.tensor_dtype_to_np_dtype, RARE)]:
        name, kind = np.dtype(dtype).name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.initializer.append(numpy_helper.from_array(mark(dtype, 12), f"w_{name}"))
        constant = numpy_helper.from_array(mark(dtype, 12))
        graph.node.append(node("Constant", [], [f"c_{name}"], value=constant))
        if kind not in RARE:
            feed[f"x_{name}"] = mark(dtype, 12)
            graph.input.append(helper.make_tensor_value_info(f"x_{name}", kind, [12]))
            graph.node.append(node("Concat", [f"{s}_{name}" for s in "xwc"], [name], axis=0))
            graph.output.append(helper.make_tensor_value_info(name, kind, [36]))
    graph.initializer.append(numpy_helper.from_array(mark("f", 3000), "on_disk"))
    places = numpy_helper.from_array(np.sort(mark.random.choice(99, 4, replace=False)))
    values = numpy_helper.from_array(mark("f", 4), "sparse")
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [99]))
    return model, feed


def with_strings_and_a_sequence(mark):
    model = proto(
        "(string[2] s, seq(float[?]) many) => (string[4] y, int64 n) {"
        "y = Concat <axis = 0> (s, words)  n = SequenceLength (many) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(mark("O", 2), "words"))
    return model, {"s": mark("O", 2), "many": [mark("f", 2), mark("f", 3)]}


def with_bodies(mark):
    floats = [mark.text("f", 2) for _ in range(5)]
    text = f"""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2] x, bool go) => (float[2] y) <int64 two = {{2}}> {{
      k = Constant <value_ints = [{mark.text("int64", 2)}]> ()
      word = Constant <value_strings = ["{mark.text("O", 1)}"]> ()
      i = If <then_branch = secret () => (float[2] a) <float[2] t = {{{floats[0]}}}> {{
                a = Add (x, t) }},
              else_branch = e () => (float[2] b) {{
                b = Constant <value_floats = [{floats[1]}]> () }}> (go)
      l = Loop <body = secret (int64 n, bool c, float[2] s) => (bool d, float[2] u)
                 <float[2] v = {{{floats[2]}}}> {{ d = Identity (c)  u = Add (s, v) }}> (two, "", i)
      y = local.Layer <bias = [{floats[3]}]> (l) }}
    <domain: "local", opset_import: ["" : 18]>
    Layer <bias> (p) => (q) {{
      w = Constant <value = float[2] {{{floats[4]}}}> ()
      b = Constant <value_floats: floats = @bias> ()
      m = Mul (p, w)  q = Add (m, b) }}"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(mark("O", 2), "words"))
    return model, {"x": mark("f", 2), "go": np.array(True)}


def fitted(mark):
    """The offsets are negative, so that the signs of what is computed are the same for any seed."""
    offsets = ", ".join(map(str, -mark("f", 2)))
    text = f"""<ir_version: 8, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
    g (float[1,2] x, int64[1] s) => (float[1,1] y, string[1] z) {{
      a = ai.onnx.ml.Scaler <offset = [{offsets}], scale = [{mark.text("f", 2)}]> (x)
      b = ai.onnx.ml.Binarizer <threshold = {mark.text("f", 1)}> (a)
      y = ai.onnx.ml.LinearRegressor <coefficients = [{mark.text("f", 2)}]> (b)
      z = ai.onnx.ml.LabelEncoder <values_strings = ["{mark.text("O", 1)}"],
        keys_int64s = [{mark.text("int64", 1)}],
        default_string = "{mark.text("O", 1)}"> (s) }}"""
    return onnx.parser.parse_model(text), {"x": mark("f", 1, 2), "s": mark("int64", 1)}


def behind_a_fault(mark):
    """The rows of the table reach the MaxPool as an input, once the Pow is stepped past."""
    model = proto(f"""(int64[1,1] ids) => (float[1,1,3] y)
      <float[3,5] table = {{{mark.text("f", 15)}}}, int64 e = {{1}}> {{
      rows = Gather (table, ids)  p = Pow (rows, e)  y = {POOL} (p) }}""")
    return model, {"ids": np.array([[2]])}


def needs_its_values(mark):
    model = proto(f"""(float[3] x) => (float[3] y) {{
      w = Constant <value = float[3] {{{mark.text("f", 3)}}}> ()  y = Add (x, w) }}""")
    return model, {"x": mark("f", 3)}


#: It fails on numbers with many digits, and quotes them.
PICKY = """
from tvm import relax

def digits(module):
    def visit(each):
        if "Const" in type(each).__name__:
            values = (each.data if hasattr(each, "data") else each.value).numpy()
            found.extend([", ".join(map(str, values))] * (values * 8 % 1).any().item())

    found = []
    relax.analysis.post_order_visit(module["main"], visit)
    if found:
        raise ValueError(found)
    return module
"""


def save(folder, model, feed):
    model.domain = model.graph.name = "secret"
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for index, (name, value) in enumerate(feed.items()):
        write = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
        data = write(value, name).SerializeToString()
        (folder / "test_data_set_0" / f"input_{index}.pb").write_bytes(data)


def posted(folder):
    files = {n: (folder / n).read_bytes() for n in ("ISSUE.md", "repro.py")}
    files["ISSUE.md"] = re.sub(rb"SHA-256 \S+|\[\d\d:\d\d:\d\d\]", b"", files["ISSUE.md"])
    if (folder / "regression.py").exists():
        files["regression.py"] = (folder / "regression.py").read_bytes()
    if (folder / "attachment.zip").exists():
        with zipfile.ZipFile(folder / "attachment.zip") as archive:
            files |= {f"zip/{name}": archive.read(name) for name in archive.namelist()}
    return files


def traces(array):
    """As bytes and as text. Single small numbers are too common to look for."""
    if array.dtype.kind == "O":
        return []
    whole = [array.tobytes()] if array.nbytes >= 8 and array.dtype.kind != "b" else []
    return whole + [text.encode() for text in map(str, array.flat[:4]) if len(text) >= 7]


def reports(project, seed, makers, *options):
    """What is posted of each cause, and whether its folder holds real values."""
    mark = Marks(seed)
    for make in makers:
        save(project.zoo / make.__name__, *make(mark))
    project.run("--tvm-shape-modes=static", *options)
    folders = list((project.path / "tvm-results" / "repro").iterdir())
    assert all(case["reproducer"] for case in project.cases().values()), project.statuses()
    found = {folder.name: posted(folder) for folder in folders}
    secrets = [b"secret", *(trace for array in mark.made for trace in traces(array))]
    for cause, files in found.items():
        assert b"as it did when this report was made" in files["ISSUE.md"], cause
        assert [(n, s) for n, data in files.items() for s in secrets if s in data] == []
    return found


HOLDERS = [of_every_dtype, with_strings_and_a_sequence, with_bodies, fitted]


@pytest.mark.parametrize(
    ("makers", "options", "causes"),
    [
        pytest.param(HOLDERS, ["--tvm-reduce=0", "--tvm-findings=1"], 4, marks=pytest.mark.lengthy),
        ([behind_a_fault], ["--tvm-reduce=0", "--tvm-findings=2"], 2),
        pytest.param([*HOLDERS, behind_a_fault], [], 6, marks=pytest.mark.slow),
    ],
    ids=["whole", "behind", "reduced"],
)
def test_what_is_posted_is_the_same_whatever_the_weights_and_inputs(
    project, makers, options, causes
):
    first, second = (reports(project, seed, makers, *options) for seed in (1, 2))
    assert len(first) >= causes
    assert first == second
    assert not any(b"Values left out" in files["ISSUE.md"] for files in first.values())


def test_values_that_the_fault_needs_stay_in_the_folder(project):
    project.pytester.makepyfile(picky=PICKY)
    options = "--tvm-reduce=0", "--tvm-findings=1", "--tvm-pipeline=picky:digits"
    first, second = (reports(project, seed, [needs_its_values], *options) for seed in (1, 2))
    assert first == second
    [case], [files] = project.cases().values(), first.values()
    assert case["reduction"]["holds_weights"]
    assert set(files) == {"ISSUE.md", "repro.py"}
    assert b"zip `model.onnx` and `test_data_set_0/`" in files["ISSUE.md"]
    error = (project.path / "tvm-results" / case["reproducer"] / "error.txt").read_text()
    assert Marks(2).text("f", 3) in error


def test_settings_stay_and_data_goes_whatever_its_size():
    model = proto("""(float[N,4] x, int64[1] rows) => (float[?,?] y)
      <int64[1] last = {1}, int64[1] rest = {-1}, int64[1] table = {2}, float e = {3},
       float bias = {3}, float[2] powers = {1, 2}> {
      s = Shape (x)  n = Gather (s, last)  shape = Concat <axis = 0> (n, rest)
      r = Reshape (x, shape)  p = Pow (r, e)  q = Pow (p, powers)  a = Add (q, bias)
      times = Gather (table, rows)  y = Expand (a, times) }""")
    private = [each.name for each in private_holders(model, Origins())]
    assert private == ["table", "bias", "powers"]
    sample = Sample({"x": None, "rows": None}, {}, origins=Origins(public=("x",)))
    assert private_inputs(model, sample) == ["rows"]


def test_a_cut_inherits_from_what_its_values_were_computed_from():
    model = proto("""(float[1] drawn, float[1] stored) => (float[1] y) <float w = {3}> {
      a = Neg (drawn)  b = Neg (stored)  e = Neg (w)  s = Size (stored)  n = Cast <to = 1> (s)
      t = Sum (a, b, n)  y = Pow (t, e) }""")
    values = dict.fromkeys("aben", np.ones(1, "f"))
    part, _ = Cutter(model).cut(model.graph.node[-2:], values, as_constants="en")
    origins = inherited(model, Origins(public=("drawn",)), part)
    assert set(origins.public) == {"a", "n"}
    assert [each.name for each in private_holders(part, origins)] == ["e"]


@pytest.mark.parametrize("size", ["plain", "below", "alike"])
def test_made_up_values_keep_the_kinds_of_value_but_not_their_places(size):
    real = np.array([np.nan, -np.inf, 0, -3.3, 900.1, 517.3], "f")
    one, other = (made_up(each, size, np.random.default_rng(0)) for each in (real, real[::-1]))
    np.testing.assert_array_equal(one, other)
    finite = one[np.isfinite(one)]
    assert (np.isnan(one).sum(), np.isneginf(one).sum()) == (1, 1)
    assert set(np.sign(finite)) == {-1, 0, 1}
    indices = made_up(np.array([4, 0, 2, 1]), size, np.random.default_rng(0))
    assert len(set(indices) & set(range(5))) == 4
