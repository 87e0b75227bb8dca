"""`tox run -e oldest` shows that the lower bounds are true, as long as it installs just those."""

import configparser
import tomllib
from pathlib import Path

from harness_kit import RELU

from pytest_tvm.core.releases import GOOD_PAIRS

ROOT = Path(__file__).parents[1]


def test_tox_pins_every_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    bounds = {each.replace(">=", "==") for each in project["dependencies"] + extras if ">=" in each}
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini", encoding="utf-8")
    # TVM's own bound lets in development builds, which cannot be installed by number.
    assert bounds - set(tox["testenv:oldest"]["deps"].split()) == {"apache-tvm==0.25.0.dev0"}


def test_the_tvm_extra_is_the_newest_pair():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    versions = tuple(each.partition("==")[2] for each in project["optional-dependencies"]["tvm"])
    assert versions == GOOD_PAIRS[max(GOOD_PAIRS)]


def test_a_relu_converts_to_older_and_newer_opsets(project):
    project.add("relu.onnx", RELU)
    project.run("--tvm-opsets=13,21").assert_outcomes(passed=2)
