"""The list of known bugs in the package, and the page that shows it."""

import re
from dataclasses import replace

import pytest
from harness_kit import MISMATCH, MODELS

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.reproducer.known_bugs import known_bugs, matching

ROW = r"^\| \[(\w+)\]\(\.\./models/bugs/(\w+)\.onnxtxt\) \| (.*?)(?: \[Reported\]\((.*)\)\.)? \|"


def test_the_page_lists_what_the_package_knows():
    page = (MODELS.parent / "docs" / "bugs.md").read_text(encoding="utf-8")
    known = [(bug.operators[0], name, bug.what, bug.upstream) for name, bug in known_bugs().items()]
    assert re.findall(ROW, page, re.MULTILINE) == known
    assert f"these {len(known)} bugs" in page


@pytest.mark.lengthy
def test_a_bug_is_matched_only_with_what_it_needs(lab):
    finding = lab.check(MISMATCH).finding
    assert matching(Diagnosis.as_seen(finding)) == known_bugs()["maxpool_same_lower_odd"]
    other = replace(finding, symptom=replace(finding.symptom, traits=("ceil_mode=1",)))
    assert matching(Diagnosis.as_seen(other)) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", known_bugs())
def test_each_bugs_model_matches_it(lab, name):
    lab.skip_before("0.27", "earlier releases raise an error for some")
    path = MODELS / "bugs" / f"{name}.onnxtxt"
    mode = "dynamic" if name == "negative_start_to_shape" else "static"
    finding = lab.reduce(lab.locate(path, shape_mode=mode))  # so that the node's values show
    assert matching(Diagnosis.as_seen(finding)) == known_bugs()[name]
