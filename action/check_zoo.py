"""Checks a zoo on several TVM releases, and joins the results. action.yml and tox run it.

It replaces the TVM of its own Python with each release in turn, so give it an environment to spare.
"""

import argparse
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_tvm import cli
from pytest_tvm.core.releases import GOOD_PAIRS, release_of


class Commands:
    """Runs modules of this Python. A cancelled job stops the present one, and starts no other."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopped = False

    def succeeds(self, *words: str) -> bool:
        if self._is_stopped:
            return False
        print("$", shlex.join(words), flush=True)
        self._process = subprocess.Popen([sys.executable, "-m", *words])
        return self._process.wait() == 0

    def stop(self, *_: object) -> None:
        """GitHub signals only this process. On SIGTERM, pytest still writes its reports."""
        self._is_stopped = True
        if self._process:
            self._process.terminate()


def check_zoo(given: argparse.Namespace, commands: Commands) -> bool:
    """Whether all is green. A red release does not keep the next from running."""
    is_matrix = len(given.tvm) > 1
    folders = {each: f"{given.out}-{each}" if is_matrix else str(given.out) for each in given.tvm}
    outcomes = [_check_on(release, folder, given, commands) for release, folder in folders.items()]
    if is_matrix:
        outcomes.append(cli.main(["merge", "--", str(given.out), *folders.values()]) == 0)
    _publish(given)
    return all(outcomes)


def _check_on(release: str, out: str, given: argparse.Namespace, commands: Commands) -> bool:
    tvm, ffi = GOOD_PAIRS[release]
    packages = [*given.packages, f"apache-tvm=={tvm}", f"apache-tvm-ffi=={ffi}"]
    options = [f"--tvm-models={each}" for each in given.models]
    options += [f"--tvm-baseline={given.baseline}"] if given.baseline else []
    options += [f"--tvm-out={out}", f"--junitxml={given.out}/junit-{release}.xml", *given.options]
    # An empty folder keeps the repository's own tests out. Its ini file and conftest.py apply.
    with tempfile.TemporaryDirectory(prefix="no-tests-", dir=".") as empty:
        is_installed = commands.succeeds("pip", "install", "--quiet", *packages)
        return is_installed and commands.succeeds("pytest", *options, empty)


def _publish(given: argparse.Namespace) -> None:
    """Fills the job's summary, and puts an updated baseline where the artifact has it."""
    written = given.out / "summary.md"
    text = b"## pytest-tvm wrote no report: the log says why\n"
    if written.is_file():
        text = written.read_bytes()
        if "--tvm-update-baseline" in given.options and Path(given.baseline).is_file():
            shutil.copy(given.baseline, given.out)
    if given.summary:
        with given.summary.open("ab") as summary:
            summary.write(text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pytest-tvm's action", description=__doc__)
    parser.add_argument("--models", type=_sources, required=True, help="a source on each line")
    parser.add_argument("--baseline", default="")
    parser.add_argument("--tvm", type=_releases, default="", help="default: the newest")
    parser.add_argument("--options", type=_words, default="", help="for pytest")
    parser.add_argument("--packages", type=_words, default="", help="for pip install")
    parser.add_argument("--out", type=Path, default="tvm-results")
    parser.add_argument("--summary", type=Path, help="a file to add summary.md to")
    return parser.parse_args(arguments)


def _sources(text: str) -> list[str]:
    if sources := [line.strip() for line in text.splitlines() if line.strip()]:
        return sources
    raise argparse.ArgumentTypeError("name a zoo, as in `models: zoo`")


def _releases(text: str) -> list[str]:
    names = text.replace(",", " ").split() or [[*GOOD_PAIRS][-1]]
    for name in names:
        if release_of(name) not in GOOD_PAIRS:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(GOOD_PAIRS)}")
    return list(dict.fromkeys(map(release_of, names)))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error} in {text!r}") from None


if __name__ == "__main__":
    commands = Commands()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, commands.stop)
    sys.exit(not check_zoo(parse(None), commands))
