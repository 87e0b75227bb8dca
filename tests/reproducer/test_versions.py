import sys

import pytest

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.releases import ffi_advice
from pytest_tvm.reproducer import versions


@pytest.mark.parametrize(
    ("verdicts", "ending"),
    [
        (
            ["passes", "passes", "fails"],
            "passes on 0.26, fails on 0.27: a regression from 0.26 to 0.27",
        ),
        (["fails", "cannot tell", "passes"], "passes on 0.27: fixed from 0.25 to 0.27"),
        (["fails", "fails", "fails"], "fails on 0.26, fails on 0.27"),
    ],
)
def test_the_summary_names_the_last_change(verdicts, ending):
    line = versions.summarize(dict(zip(["0.25", "0.26", "0.27"], verdicts, strict=True)))
    assert line.endswith(ending)


def test_a_replay_replaces_its_own_line_in_the_issue(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "python_with", lambda *_: sys.executable)
    issue = tmp_path / "ISSUE.md"
    issue.write_text("### Environment\n\nmine\n\n### Steps to reproduce\n")
    for code in (0, 1):
        (tmp_path / "repro.py").write_text(f"raise SystemExit({code})")
        versions.replay(tmp_path, ["0.27"], tmp_path, print)
    expected = "### Environment\n\nmine\n\nTVM releases: fails on 0.27.\n\n### Steps to reproduce\n"
    assert issue.read_text() == expected


def test_a_folder_without_a_script_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"has no repro\.py"):
        versions.replay(tmp_path, ["0.27"], tmp_path, print)


@pytest.mark.parametrize(
    ("tvm", "ffi", "advice"),
    [
        ("0.27.0.post1", "0.1.16", 'pip install "apache-tvm-ffi==0.1.14.post1"'),
        ("0.25.0", "0.1.15.post2", 'pip install "apache-tvm-ffi==0.1.12"'),
        ("0.27.0.post1", "0.1.14.post0", None),
        ("0.27.dev0", "0.1.16", None),
        ("0.99.0", "0.1.16", None),
    ],
)
def test_advice_on_the_ffi(tvm, ffi, advice):
    given = ffi_advice(tvm, ffi)
    assert given is None if advice is None else given.endswith(advice)
