"""The workflow, tox.ini and the known releases must name the same matrix."""

import configparser
import itertools
from pathlib import Path

import yaml

from pytest_tvm.core.releases import GOOD_PAIRS

ROOT = Path(__file__).parents[2]


def test_every_known_release_is_run_and_merged():
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_bytes())
    matrix = workflow["jobs"]["zoo"]["strategy"]["matrix"]
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini", encoding="utf-8")

    assert matrix["tvm"] == [release.replace(".", "") for release in GOOD_PAIRS]
    jobs = [f"nightly-tvm{t}-shard{s}" for t, s in itertools.product(*matrix.values())]
    assert tox["testenv:nightly-merge"]["commands"].replace("\\", "").split()[3:] == jobs
    for tvm, ffi in GOOD_PAIRS.values():
        assert {f"apache-tvm=={tvm}", f"apache-tvm-ffi=={ffi}"} <= {*tox["testenv"]["deps"].split()}


def test_a_lone_artifact_lands_where_the_merge_looks():
    """download-artifact makes a folder for each artifact only if there are several."""
    jobs = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_bytes())["jobs"]
    [upload], [download] = (
        [step["with"] for step in jobs[job]["steps"] if action in step.get("uses", "")]
        for job, action in (("zoo", "upload-artifact"), ("report", "download-artifact"))
    )
    assert (download["path"], download["merge-multiple"]) == (upload["path"], True)
