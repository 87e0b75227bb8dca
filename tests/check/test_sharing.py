from dataclasses import replace

from harness_kit import BATCHED_RELU, case_of

from pytest_tvm.core.case import ShapeSet


def test_opsets_that_import_alike_share_one_build(checker, tmp_path):
    case = case_of(tmp_path, BATCHED_RELU, 13)
    outcomes = [checker.examine(replace(case, opset=opset)) for opset in (None, 17, 21)]
    assert [(o.status, o.shared_build) for o in outcomes] == [
        ("passed", False),
        ("passed", True),
        ("passed", True),
    ]


def test_nothing_is_shared_across_shapes_targets_or_pipelines(checker, tmp_path):
    case = case_of(tmp_path, BATCHED_RELU, 13)
    others = [
        {"shape_sets": (ShapeSet({"N": 9}),)},
        {"shape_mode": "dynamic"},
        {"target": "llvm -opt-level=1"},
        {"pipeline": "fused"},
    ]
    for changes in others:
        checker.examine(case)
        assert not checker.examine(replace(case, opset=17, **changes)).shared_build


def test_a_shared_build_runs_again_on_other_inputs(checker, tmp_path):
    case = case_of(tmp_path, BATCHED_RELU, 13)
    first = checker.examine(case, keep_runs=True)
    second = checker.examine(replace(case, opset=17, seed=1), keep_runs=True)
    assert (second.status, second.shared_build) == ("passed", True)
    assert first.runs[0][1]["y"].tolist() != second.runs[0][1]["y"].tolist()
