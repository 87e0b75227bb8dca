from dataclasses import replace

from harness_kit import BATCHED_RELU

from pytest_tvm.core.case import ShapeSet


def test_opsets_that_import_alike_share_one_build(lab):
    case = lab.case(BATCHED_RELU, 13)
    verdicts = [lab.check(replace(case, opset=opset)) for opset in (None, 17, 21)]
    assert [(o.status, o.shared_build) for o in verdicts] == [
        ("passed", False),
        ("passed", True),
        ("passed", True),
    ]


def test_nothing_is_shared_across_shapes_targets_or_pipelines(lab):
    case = lab.case(BATCHED_RELU, 13)
    others = [
        {"shape_sets": (ShapeSet({"N": 9}),)},
        {"shape_mode": "dynamic"},
        {"target": "llvm -opt-level=1"},
        {"pipeline": "fused"},
    ]
    for changes in others:
        lab.check(case)
        assert not lab.check(case.path, convert_to=17, **changes).shared_build


def test_a_shared_build_runs_again_on_other_inputs(lab):
    case = lab.case(BATCHED_RELU, 13)
    first = lab.check(case)
    second = lab.check(replace(case, opset=17, seed=1))
    assert (second.status, second.shared_build) == ("passed", True)
    assert first.runs[0][1]["y"].tolist() != second.runs[0][1]["y"].tolist()
