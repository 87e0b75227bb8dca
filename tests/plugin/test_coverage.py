"""Green means checked."""

import shutil

import pytest
from harness_kit import BATCHED_RELU, RELU, UNSUPPORTED, ZOOS, model_text
from zoo.kit import collect, found, refusal, write

from pytest_tvm.cli import main

UNCHECKABLE = """<ir_version: 8, opset_import: ["" : 18, "mine" : 1]>
g (float[2,3] x) => (float[2,3] y) { r = Relu (x)  y = mine.Relu (r) }"""


def test_a_model_without_a_checked_case_is_red_until_that_is_meant(project, capsys):
    project.add("relu.onnx", RELU)
    write(project.zoo / "custom.onnxtxt", UNCHECKABLE)
    result = project.run()
    result.assert_outcomes(passed=1, skipped=1)
    assert result.ret == 1
    headline = "1 case not checked; 1 model with no checked case"
    result.stdout.fnmatch_lines([f"*{headline}", "  zoo/custom.onnxtxt::* is no-reference: *"])
    summary = (project.path / "tvm-results/summary.md").read_text("utf-8").splitlines()[0]
    assert headline in summary
    assert "✅" not in summary
    assert f"{headline}</h1>" in (project.path / "tvm-results/report.html").read_text("utf-8")
    capsys.readouterr()
    main(["merge", "all", "tvm-results"])
    assert headline in capsys.readouterr().out

    assert project.run("--tvm-baseline=b.toml", "--tvm-update-baseline").ret == 0
    assert project.run("--tvm-baseline=b.toml").ret == 0
    write(project.zoo / "tvm-zoo.toml", '[models."custom*"]\nskip = "our own operator"')
    result = project.run()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["No failures; 1 case not checked"])


def test_a_recorded_mismatch_excuses_an_inconclusive_case_and_no_other_skip(project):
    shutil.copy(ZOOS / "corpus" / "cast_nan_to_int.onnxtxt", project.zoo / "cast.onnxtxt")
    write(project.zoo / "custom.onnxtxt", UNCHECKABLE)
    project.add("relu.onnx", RELU)
    line = '[cases."zoo/{}.onnxtxt::opset18-static"]\n"0.25" = {{ status = "mismatch" }}\n'
    write(project.path / "b.toml", "format = 1\n" + line.format("cast") + line.format("custom"))
    project.run("--tvm-baseline=b.toml")
    excused = {case["status"]: case["excused"] for case in project.cases().values()}
    assert (excused["inconclusive"], excused["no-reference"]) == (True, False)


def test_the_fixtures_are_held_to_it_and_the_users_skips_are_not(project):
    for name in ("marked", "inputs", "compare"):
        project.add(f"{name}.onnx", RELU)
    write(project.zoo / "custom.onnxtxt", UNCHECKABLE)
    project.pytester.makeconftest("""
        import pytest

        def pytest_tvm_inputs(case):
            if "inputs" in case.model:
                pytest.skip("no tokenizer")

        def pytest_tvm_compare(case):
            pytest.skip("no metric")
    """)
    project.pytester.makepyfile(f"""
        import pytest

        @pytest.mark.skip
        @pytest.mark.tvm("zoo/marked.onnx")
        def test_marked(tvm_case): pass

        @pytest.mark.tvm("zoo/inputs.onnx", "zoo/compare.onnx")
        def test_hooked(tvm_case): tvm_case.run().assert_ok()

        @pytest.mark.tvm("zoo/custom.onnxtxt")
        def test_given_up(tvm_case): pytest.skip(tvm_case.run().status)

        def test_unchecked(tvm_check): tvm_check({UNCHECKABLE!r})
    """)
    result = project.pytest()
    result.assert_outcomes(skipped=5)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["No case was checked of 1 model:", "  *::test_unchecked::*"])


def test_a_failure_at_which_the_test_does_not_look_fails_it(project):
    project.add("celu.onnx", UNSUPPORTED)
    project.pytester.makepyfile("""
        import pytest

        @pytest.mark.tvm("zoo")
        @pytest.mark.parametrize("name", ["status", "findings", "actual", "inputs", "skip"])
        def test_it(tvm_case, name):
            result = tvm_case.run()
            repr(result)
            pytest.skip() if name == "skip" else getattr(result, name)
    """)
    result = project.pytest("--tvm-reduce=0", "--tvm-findings=1")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["FAILED *inputs*", "FAILED *skip*"])
    assert set(project.statuses().values()) == {"unsupported"}


@pytest.mark.parametrize("word", ["false", "False", " no ", "off", "0"])
def test_a_skip_that_says_false_does_not_skip(project, word):
    project.add("relu.onnx", RELU)
    write(project.zoo / "tvm-zoo.toml", f'[models."*"]\nskip = "{word}"')
    assert found(project.path)["zoo/relu.onnx"].settled is None


@pytest.mark.parametrize(
    "option",
    ["--tvm-dim=N=1,024", "--tvm-input-shapes=x:[1,024,3]", "--override-ini=tvm_dim=N=2, 1,024"],
)
def test_a_thousands_separator_is_no_list_of_sizes(project, option):
    project.add("relu.onnx", BATCHED_RELU)
    assert "write 1024 without a thousands" in refusal(project, "--tvm-models=zoo", option)


@pytest.mark.parametrize("option", ["--tvm-models", "--tvm-out"])
def test_a_path_without_an_equals_sign_does_not_drop_the_ini_file(project, monkeypatch, option):
    project.add("relu.onnx", RELU)
    ini = write(project.path / "work/pytest.ini", "[pytest]\ntvm_opsets = 13")
    write(ini.parent / "near/relu.onnxtxt", model_text(RELU))
    monkeypatch.chdir(ini.parent)
    message = refusal(project, option, "../zoo")
    assert f'Write {option}=../zoo, with "="' in message
    assert str(ini) in message
    assert "near/relu.onnxtxt::opset13-static" in collect(project, "--tvm-models", "near").outlines
