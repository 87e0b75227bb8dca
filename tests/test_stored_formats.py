"""What pytest-tvm 0.1 wrote must open for ever. Never edit these samples: add a new folder."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
from harness_kit import RELEASES, STORED, pinned_results

from pytest_tvm.cli import main
from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.known import Known
from pytest_tvm.report.baseline import read_baseline
from pytest_tvm.report.baseline_file import BaselineTables
from pytest_tvm.report.history import Listing
from pytest_tvm.report.store import read_report
from pytest_tvm.reproducer.record import read_record
from pytest_tvm.zoo.settings import read_settings_file

SAMPLES = STORED / "format-1"
[REPRODUCER] = (SAMPLES / "results" / "repro").iterdir()


def holds(loaded, stored):
    """Whether every stored value was read. Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], each) for key, each in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.mark.parametrize(
    ("read", "file"),
    [(read_report, SAMPLES / "results/report.json"), (read_record, REPRODUCER / "reproducer.json")],
    ids=["report", "reproducer"],
)
def test_json_opens_whole(read, file):
    assert holds(msgspec.to_builtins(read(file.parent)), json.loads(file.read_bytes()))


def test_the_journal_gives_the_cases_of_the_report():
    killed = read_report(SAMPLES / "killed")
    assert killed.cases == read_report(SAMPLES / "results").cases
    assert [run.complete for run in killed.runs] == [False]


def test_the_baseline_opens_whole():
    baseline = read_baseline(SAMPLES / "baseline.toml", may_be_missing=False)
    tables = tomllib.loads((SAMPLES / "baseline.toml").read_text(encoding="utf-8"))["cases"]
    for case_id, table in tables.items():
        for release in ("0.26", "0.27"):
            line = table[release]
            assert baseline.recorded(case_id, release) == Known(line["status"], line.get("cause"))
    report = read_report(SAMPLES / "results")
    verdicts = [baseline.judge(case, report.environment).baseline for case in report.cases]
    assert verdicts == ["known", None, "new", None, None]
    zoo = {case.model: Listing(inputs=case.model_inputs) for case in report.cases}
    for case in report.cases:
        zoo[case.model].names.append(case.id.partition("::")[2])
    baseline.follow(["zoo"], zoo)
    assert baseline.gone("0.27", report.cases) == report.gone != []


def test_the_settings_open_whole():
    path = SAMPLES / "zoo" / "tvm-zoo.toml"
    loaded = {layer.glob: msgspec.to_builtins(layer.settings) for layer in read_settings_file(path)}
    assert holds(loaded, tomllib.loads(path.read_text(encoding="utf-8"))["models"])


def test_the_results_merge_with_their_reproducer(tmp_path):
    assert main(["merge", str(tmp_path), str(SAMPLES / "results")]) == 0
    assert read_report(tmp_path) == read_report(SAMPLES / "results")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"repro/{REPRODUCER.name}/ir/imported.py" in page


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("zoo", ["corpus", "exports"])
def test_the_results_of_a_whole_zoo_merge_and_diff_whole(tmp_path, zoo, release):
    old, merged = pinned_results(zoo, tmp_path, release), tmp_path / "merged"
    assert main(["merge", str(merged), str(old)]) == 0
    stored, rewritten = (json.loads((each / "report.json").read_bytes()) for each in (old, merged))
    assert holds(rewritten, stored)
    for file in filter(Path.is_file, (old / "repro").rglob("*")):
        assert (merged / file.relative_to(old)).read_bytes() == file.read_bytes()
    assert main(["diff", str(old), str(merged)]) == 0
    report = read_report(merged)
    baseline = read_baseline(STORED / release / f"{zoo}.toml", may_be_missing=False)
    for case in report.cases:
        verdict = baseline.judge(case, report.environment).baseline
        assert verdict == ("known" if case.status.is_red else None), case.id
        assert bool(case.stage and case.gravity) == case.status.is_fault, case.id


@pytest.mark.parametrize(
    "path",
    [path for release in RELEASES for path in sorted((STORED / release).glob("*.toml"))],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_the_baselines_of_a_release_open_whole(path):
    cases = msgspec.to_builtins(BaselineTables(path, path.read_bytes()).cases)
    stored = tomllib.loads(path.read_text(encoding="utf-8"))["cases"]
    assert stored
    assert holds(cases, stored)


@pytest.mark.lengthy
def test_the_script_still_shows_its_fault(tmp_path):
    script = [sys.executable, "-B", REPRODUCER / "repro.py"]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "(1, 1, 2)" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("sample", "read"),
    [
        (SAMPLES / "results/report.json", read_report),
        (SAMPLES / "killed/cases.jsonl", read_report),
        (REPRODUCER / "reproducer.json", read_record),
        (SAMPLES / "baseline.toml", lambda f: read_baseline(f / "baseline.toml", may_be_missing=0)),
    ],
    ids=["report", "journal", "reproducer", "baseline"],
)
def test_a_newer_format_is_refused(tmp_path, sample, read):
    copy = Path(shutil.copy(sample, tmp_path))
    copy.write_bytes(copy.read_bytes().replace(b"1", b"99", 1))
    with pytest.raises(UsageError, match=f"{sample.name} is in format 99, .*Upgrade pytest-tvm"):
        read(tmp_path)
