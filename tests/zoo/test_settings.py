import re
import unicodedata
from pathlib import Path

import pytest
from harness_kit import BATCHED_RELU, RELU, proto
from zoo.kit import LFS, found, plan, write

from pytest_tvm.core.case import InputSetting
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.result import Status
from pytest_tvm.zoo.globs import glob_matches
from pytest_tvm.zoo.settings import Settings, read_settings_file

DOCS = Path(__file__).parents[2] / "docs"
TWO_DIMS = "(float[N,L] x, float[?] k) => (float[N,L] y) { y = Add (x, k) }"


def zoo(folder, text, graph=BATCHED_RELU):
    write(folder / "zoo/sub/m.onnx", proto(graph))
    write(folder / "zoo/tvm-zoo.toml", text)
    return folder


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("*.onnx", "a/b/M.ONNX", True),
        ("res*.onnx", "a/resnet.onnx", False),
        ("**/res*.onnx", "a/resnet.onnx", True),
        ("**/res*.onnx", "resnet.onnx", True),
        ("./a/", "a/b/m.onnx", True),
        ("a", "ab/m.onnx", False),
        ("a\\m.onnx", "a/m.onnx", True),
        ("p.zip", "p.zip/m.onnx", True),
        ("m[12].onnx", "m2.onnx", True),
        ("m?.onnx", "m.onnx", False),
        ("v [old]/*.onnx", "v [old]/m.onnx", True),
        ("é.onnx", unicodedata.normalize("NFD", "é.onnx"), True),
    ],
)
def test_globs(glob, path, matches):
    assert glob_matches(glob, path) is matches


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_editors_save_it(tmp_path, encoding):
    zoo(tmp_path, '[models."*"]\r\nskip = "trop gros à charger"\r\n'.encode(encoding))
    assert found(tmp_path)["zoo/sub/m.onnx"].settled == (Status.SKIPPED, "trop gros à charger")


@pytest.mark.parametrize("source", ["zoo", "zoo/sub", "zoo/sub/m.onnx"])
def test_the_nearest_file_and_then_the_last_table_win_key_by_key(tmp_path, source):
    far = """[models.sub]
    seed = 1
    timeout = 5
    skip = true
    inputs.x = { value = 1 }
    outputs.y = { tolerance = 0.5 }"""
    near = '[models."m.onnx"]\nseed = 2\nskip = false\n[models."*"]\nseed = 3'
    write(zoo(tmp_path, far) / "zoo/sub/tvm-zoo.toml", near)
    case = found(tmp_path, source)["zoo/sub/m.onnx"]
    assert (case.seed, case.limits.seconds, case.settled) == (3, 5, None)
    assert (case.inputs, case.output_tolerances) == ({"x": InputSetting(value=1)}, {"y": 0.5})


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("", ["static", "dynamic"]),
        ('shape-modes = ["dynamic"]', ["dynamic"]),
        (
            'dims = { L = [3, 5], "k[0]" = 1 }',
            ["L=3-k_0_=1-static", "L=5-k_0_=1-static", "dynamic"],
        ),
        ("dims.N = 9\ninput-shapes = [{ x = [2, 3] }]", ["x=2x3-static", "dynamic"]),
        ("dims.N = 9\ninput-shapes = [{ k = [3] }]", ["N=9-k=3-static", "dynamic"]),
        ('opsets = ["native", 18]\ndims.N = [2, 2]', ["N=2-static", "dynamic"]),
    ],
)
def test_shapes_become_cases(tmp_path, table, names):
    [cases] = plan(zoo(tmp_path, f'[models."*"]\n{table}', TWO_DIMS))[0].values()
    assert [case.name for case in cases] == [f"opset18-{name}" for name in names]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[models.a]\nopset = [1]",
            r"\[models.\"a\"\]: unknown key 'opset'. Did you mean 'opsets'",
        ),
        ("[models.a]\ninput_shapes = []", "Did you mean 'input-shapes'"),
        (
            "[models.a]\ninputs.x.rang = [0, 1]",
            "inputs.x: unknown key 'rang'. Did you mean 'range'",
        ),
        ("[models.a]\ninputs.x.range = [1, 1]", "half-open"),
        ("[models.a]\nopsets = 17", r'For example: opsets = \["native", 17\]'),
        ("[models.a]\ntolerance = inf", "tolerance: Expected"),
        ("[models.net.onnx]\nseed = 1", "a name with a dot needs quotes"),
        ("seed = 1", "unknown key 'seed'. Settings go in tables"),
        ("[models]\nseed = 1", "Expected `object`"),
        ("[models.*]", "not valid TOML.*line 1"),
        ("[models.a]\nseed =\xa01", r"line 2.*\n  seed =\\xa01"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"tvm-zoo\.toml.*{message}"):
        plan(zoo(tmp_path, text))


@pytest.mark.parametrize("source", ["zoo", "zoo/sub/m.onnx"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dims.n = 1", "no model has the dim 'n'. Did you mean 'N'?"),
        ("inputs.X.value = 1", "no model has the input 'X'. Did you mean 'x'?"),
        ("outputs.yy.tolerance = 1", "no model has the output 'yy'. Did you mean 'y'?"),
        ("input-shapes = [{ x = [1, 4] }]", "float32[N,3], so it cannot have the shape [1, 4]."),
    ],
)
def test_a_setting_that_its_models_cannot_use(tmp_path, source, line, message):
    [case] = found(zoo(tmp_path, f'[models."sub/m.onnx"]\n{line}'), source).values()
    assert case.settled[0] is Status.INVALID_MODEL
    assert case.settled[1].endswith(message)


@pytest.mark.parametrize("key", ["sub", "sub/*", "sub/[fm].onnx"])
@pytest.mark.parametrize("source", ["zoo", "zoo/sub/f.onnx"])
def test_a_dim_meant_for_another_model_is_harmless(tmp_path, key, source):
    write(zoo(tmp_path, f'[models."{key}"]\ndims.N = 1') / "zoo/sub/f.onnx", proto(RELU))
    case = found(tmp_path, source)["zoo/sub/f.onnx"]
    assert (case.name, case.settled) == ("opset18-static", None)


def test_a_key_that_matches_nothing_warns_only_if_its_folder_was_searched(tmp_path):
    zoo(tmp_path, '[models."gone.onnx"]\nseed = 1')
    assert plan(tmp_path)[1] == [
        f'{tmp_path / "zoo/tvm-zoo.toml"} [models."gone.onnx"] matches no model.'
    ]
    assert plan(tmp_path, "zoo/sub")[1] == []


def test_a_broken_file_can_be_skipped(tmp_path):
    write(zoo(tmp_path, '[models."big.onnx"]\nskip = "not pulled"') / "zoo/big.onnx", LFS)
    assert found(tmp_path)["zoo/big.onnx"].settled == (Status.SKIPPED, "not pulled")


def test_the_examples_in_the_docs_are_valid_and_show_every_key(tmp_path):
    text = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("zoos.md", "options.md"))
    layers = [
        layer
        for block in re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
        for layer in read_settings_file(write(tmp_path / "tvm-zoo.toml", block))
    ]
    for field in Settings.__struct_fields__:
        assert any(getattr(layer.settings, field) for layer in layers), field
