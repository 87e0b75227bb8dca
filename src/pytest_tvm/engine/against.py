"""From --tvm-against to the other build of TVM."""

import ast
import filecmp
import os
import re
import subprocess
from pathlib import Path

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.jobs import FindPackage
from pytest_tvm.core.releases import GOOD_PAIRS, release_of
from pytest_tvm.core.rival import Rival, Whereabouts
from pytest_tvm.core.text import Progress, shorten
from pytest_tvm.core.toolchain import Installation
from pytest_tvm.core.user_cache import user_cache
from pytest_tvm.judging.judge import Judge
from pytest_tvm.reproducer.versions import python_with

_PACKAGES = ("tvm", "tvm_ffi")
_ASK_FOR_PACKAGES = f"""import importlib.util as u
for spec in filter(None, map(u.find_spec, {_PACKAGES})): print(spec.origin or "")"""
#: This Python code has had its whole effect once a module is lowered.
_ONLY_LOWERS = re.compile(r"(relax/(?!vm_build)|topi/|te/|(s_tir/)?dlight/).*")
_FORMS = "a release such as 0.26, a virtual environment, or a folder that holds the tvm package"


def find_rival(judge: Judge, spec: str, start: Path, scratch: Path, say: Progress) -> Rival:
    """`start` is the folder from which a relative path counts."""
    installation = _installation(spec.strip(), start, scratch, say)
    here = judge.ask(FindPackage(Installation()))
    try:
        there = judge.ask(FindPackage(installation))
    except UsageError as error:
        raise UsageError(
            f"--tvm-against: the TVM in {spec} does not load: {shorten(str(error), 1000)}\n"
            "It must be built, for the version of Python that pytest runs in."
        ) from None
    if here.package == there.package:
        raise UsageError(
            f"--tvm-against: {spec} gives the very TVM that is tested, in {here.package}. "
            "Name another. If one is installed as editable, put it on PYTHONPATH instead."
        )
    return Rival(installation, _are_alike_after_lowering(here, there))


def _installation(spec: str, start: Path, scratch: Path, say: Progress) -> Installation:
    path = start / Path(spec).expanduser()
    if not path.exists() and re.fullmatch(r"[vV]?\d+\.\d+[.\w]*", spec):
        if (release := release_of(spec)) not in GOOD_PAIRS:
            raise UsageError(
                f"--tvm-against: {spec} is not one of the releases {', '.join(GOOD_PAIRS)}. "
                "Install it in a virtual environment, and name that."
            )
        path = python_with(release, user_cache(), say)
    pythons = (path, path / "bin" / "python", path / "Scripts" / "python.exe")
    if python := next((each for each in pythons if each.is_file()), None):
        packages = _packages_of(python)
    else:
        folders = (path / "tvm", path / "python" / "tvm", *[path] * (path.name == "tvm"))
        packages = [each for each in folders if (each / "__init__.py").is_file()][:1]
        packages += [ffi for each in packages if (ffi := each.with_name("tvm_ffi")).is_dir()]
    if not packages or packages[0].name != "tvm":
        problem = "holds no TVM" if path.exists() else "does not exist"
        raise UsageError(f"--tvm-against: {spec} {problem}. Name {_FORMS}.")
    has_libraries = (packages[0] / "lib").is_dir() or (packages[0].parents[1] / "build").is_dir()
    return Installation((_linked(packages, scratch),), has_libraries)


def _packages_of(python: Path) -> list[Path]:
    try:
        command = [str(python), "-I", "-c", _ASK_FOR_PACKAGES]
        lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:  # it is no interpreter
        return []
    return [Path(line).parent for line in lines.splitlines()]


def _linked(packages: list[Path], scratch: Path) -> Path:
    """A folder with TVM alone, so that both builds get the same onnx, onnxruntime and numpy."""
    scratch.mkdir(parents=True, exist_ok=True)
    records = {record for each in packages for record in each.parent.glob("apache_tvm*")}
    for each in {*packages, *records}:
        (scratch / each.name).symlink_to(each.absolute())
    return scratch


def _are_alike_after_lowering(one: Whereabouts, other: Whereabouts) -> bool:
    """Whether they have the same native libraries, and the same Python code to call them."""
    if one.libraries.keys() != other.libraries.keys():
        return False
    pairs = ((path, other.libraries[name]) for name, path in one.libraries.items())
    if not all(a.samefile(b) or filecmp.cmp(a, b, shallow=False) for a, b in pairs):
        return False
    ours, theirs = _later_code(one.package), _later_code(other.package)
    return ours == theirs and all(_do_alike(one.package / n, other.package / n) for n in ours)


def _later_code(package: Path) -> set[Path]:
    walk = os.walk(package, followlinks=True)
    files = (Path(top, name).relative_to(package) for top, _, names in walk for name in names)
    return {f for f in files if f.suffix == ".py" and not _ONLY_LOWERS.fullmatch(f.as_posix())}


def _do_alike(one: Path, other: Path) -> bool:
    """Comments, layout and docstrings do nothing."""
    sources = one.read_bytes(), other.read_bytes()
    try:
        return sources[0] == sources[1] or _code_in(sources[0]) == _code_in(sources[1])
    except SyntaxError:
        return False


def _code_in(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            del node.body[: ast.get_docstring(node) is not None]
    return ast.dump(tree)
