import re
from pathlib import Path

import pytest
from harness_kit import BATCHED_RELU, RELU
from zoo.kit import ids, refusal, write

from pytest_tvm.plugin.declare import OPTIONS
from pytest_tvm.plugin.options import read_options

TOML_TWINS = """tvm_models = ["zoo"]
tvm_opsets = ["native", "21"]
tvm_dim = ["N=2"]
tvm_shape_modes = ["static"]
tvm_tolerance = 1
tvm_seed = 3
tvm_cache = true
tvm_out = "out"
"""
INI_FILES = {
    "pytest.ini": (
        "pytest.ini",
        "[pytest]\ntvm_models = zoo\ntvm_opsets = native, 21\ntvm_dim =\n  N=2\n"
        "tvm_shape_modes = static\ntvm_tolerance = 1\ntvm_seed = 3\n"
        "tvm_cache = true\ntvm_out = out",
    ),
    "ini_options": (
        "pyproject.toml",
        "[tool.pytest.ini_options]\n"
        + TOML_TWINS.replace('"21"', "21").replace('["zoo"]', '"zoo"'),
    ),
    "native": ("pyproject.toml", "[tool.pytest]\n" + TOML_TWINS),
}
needs_native_toml = pytest.mark.skipif(pytest.version_tuple < (9,), reason="new in pytest 9")


@pytest.fixture(autouse=True)
def model(project):
    project.add("m.onnx", BATCHED_RELU)


def names(project, *args):
    return [each.partition("::")[2] for each in ids(project, "--tvm-models=zoo", *args)]


def first_case(project, *args):
    items, _ = project.pytester.inline_genitems("--tvm-models=zoo", *args)
    return items[0]._case


@pytest.mark.parametrize(
    "form", ["pytest.ini", "ini_options", pytest.param("native", marks=needs_native_toml)]
)
def test_ini_twins_start_from_the_ini_file(project, monkeypatch, form):
    name, text = INI_FILES[form]
    write(project.path / name, text)
    monkeypatch.chdir(project.pytester.mkdir("elsewhere"))
    assert ids(project) == ["zoo/m.onnx::opset18-N=2-static", "zoo/m.onnx::opset21-N=2-static"]
    options = read_options(project.pytester.parseconfig())
    assert (options.out, options.cache) == (project.path / "out", True)
    assert [(each.settings.tolerance, each.settings.seed) for each in options.ini[-2:]] == [
        (1.0, None),
        (None, 3),
    ]


def test_command_line_then_zoo_file_then_ini(project):
    project.pytester.makeini("[pytest]\ntvm_seed = 1\ntvm_timeout = 1\ntvm_memory = 1")
    write(project.zoo / "tvm-zoo.toml", '[models."*"]\nseed = 2\ntimeout = 2')
    case = first_case(project, "--tvm-seed=0")
    assert (case.seed, case.limits.seconds, case.limits.gigabytes, case.tolerance) == (
        0,
        2,
        1,
        None,
    )


def test_a_stronger_list_replaces_a_weaker_one(project):
    write(project.path / "other/broken.onnx", b"")
    project.pytester.makeini("[pytest]\ntvm_models = other\ntvm_opsets = 13\ntvm_dim = N=1")
    write(project.zoo / "tvm-zoo.toml", '[models."*"]\nopsets = [17]\ndims.N = 2')
    assert names(project) == ["opset17-N=2-static", "opset17-dynamic"]
    assert names(project, "--tvm-opsets=21", "--tvm-dim=N=3") == [
        "opset21-N=3-static",
        "opset21-dynamic",
    ]


def test_the_command_line_outranks_more_specific_settings(project):
    table = "input-shapes = [{ x = [5, 3] }]\noutputs.y.tolerance = 0.5"
    write(project.zoo / "tvm-zoo.toml", f'[models."*"]\n{table}')
    case = first_case(project, "--tvm-dim=N=7", "--tvm-tolerance=0")
    assert case.shape_sets[0].shapes == {"x": [7, 3]}
    assert (case.tolerance, case.output_tolerances) == (0, {})


def test_options_multiply_out(project):
    options = ["--tvm-opsets=native,18", "--tvm-opsets=21", "--tvm-dim=N=1", "--tvm-dim=N=4"]
    assert names(project, *options, "--tvm-shape-modes=both", "--tvm-explore=5") == [
        *(
            f"opset{opset}-{s}"
            for s in ("N=1-static", "N=4-static", "dynamic")
            for opset in (18, 21)
        ),
        "opset18-explore",
    ]


def test_targets_and_pipelines_in_ids(project):
    static = "--tvm-shape-modes=static"
    for target in ("llvm -mcpu=skylake", '{"mcpu": "skylake", "kind": "llvm"}'):
        assert names(project, static, f"--tvm-target={target}") == [
            "opset18-static-llvm-mcpu=skylake"
        ]
    assert names(project, static, "--tvm-pipeline=fused", "--tvm-pipeline=my.passes:run") == [
        "opset18-static-fused",
        "opset18-static-my.passes.run",
    ]


@pytest.mark.parametrize(
    ("option", "label"), [("--tvm-dim=N=5", "N=5"), ("--tvm-input-shapes=x:[5,3]", "x=5x3")]
)
def test_a_model_that_cannot_use_an_option_is_left_alone(project, option, label):
    project.add("fixed.onnx", RELU)
    assert names(project, option) == [
        "opset18-static",
        f"opset18-{label}-static",
        "opset18-dynamic",
    ]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--tvm-models=zooo", "zooo does not exist. Did you mean 'zoo'?"),
        ("--tvm-models=~nobody-at-all/zoo", "does not exist"),
        ("--tvm-models=empty", "no model was found in empty"),
        ("--tvm-dim=n=1", "--tvm-dim: no model has the dim 'n'. Did you mean 'N'?"),
        ("--tvm-dim=N", "--tvm-dim: 'N' is not of the form NAME=SIZE"),
        ("--tvm-input-shapes=X:[1,3]", "no model has the input 'X'. Did you mean 'x'?"),
        ("--tvm-input-shapes=x:[1]", "is float32[N,3], so it cannot have the shape [1]"),
        ("--tvm-opsets=latest", "--tvm-opsets: 'latest' is neither native nor"),
        ("--tvm-opsets=0", "--tvm-opsets: Expected `int` >= 1"),
        ("--tvm-shape-modes=dyn", "'dyn' is neither static nor dynamic"),
        ("--tvm-target={", "--tvm-target: the target '{' is not valid JSON"),
        ("--tvm-pipeline=fuse", "a pipeline is default, fused, params, tuned, passes,"),
        ("--tvm-tolerance=nan", "--tvm-tolerance: Expected"),
        ("--tvm-timeout=0", "--tvm-timeout: Expected `float` > 0"),
        ("--tvm-reduce=-1", "--tvm-reduce must be 0 or more"),
        ("--tvm-shard=0/2", "is not I/N with I from 1 to N"),
        ("--tvm-update-baseline", "needs --tvm-baseline"),
        ("--override-ini=tvm_seed=one", "ini tvm_seed: "),
        ("--override-ini=tvm_dim=M=1", "ini tvm_dim: no model has the dim 'M'"),
        ("zoo/m.onnx::opset18-statik", "Did you mean 'zoo/m.onnx::opset18-static'?"),
    ],
)
def test_usage_errors(project, option, message):
    project.pytester.mkdir("empty")
    assert message in refusal(project, "--tvm-models=zoo", option)


def test_an_unset_shell_variable_is_not_a_green_run(project):
    assert "--tvm-models is empty" in refusal(project, "--tvm-models=")


@needs_native_toml
def test_a_wrong_type_in_pyproject(project):
    project.pytester.makepyprojecttoml('[tool.pytest]\ntvm_models = "zoo"')
    assert re.match(r"ERROR: ini tvm_models: .*expects a list", refusal(project))


@pytest.mark.slow
def test_a_usage_error_is_said_once_under_xdist(project):
    result = project.run("-n", "2", "--tvm-dim=n=1")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "\n".join(result.outlines + result.errlines).count("Did you mean 'N'?") == 1
    assert not (project.path / "tvm-results").exists()


def test_the_docs_list_every_option_with_its_twin():
    page = (Path(__file__).parents[2] / "docs/options.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(--tvm-[a-z-]+).*?\| `(tvm_\w+)`", page, re.MULTILINE)
    assert sorted(rows) == sorted((option.flag, option.key) for option in OPTIONS)
