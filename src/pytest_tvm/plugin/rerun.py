"""The command that runs one case again."""

from pathlib import Path

import pytest

from pytest_tvm.core.manifest import MANIFEST
from pytest_tvm.core.text import shell_line
from pytest_tvm.plugin.declare import OPTIONS
from pytest_tvm.plugin.options import shown_path

#: These decide how a run is split, stored and judged, not what a case does.
_LEFT_OUT = ("shard", "update-baseline", "cache", "out")
#: Inside the results folder, so that a rerun leaves the night's results as they are.
_FOLDER = "rerun"


def rerun_command(item: pytest.Item, out: Path, *, is_known: bool) -> str:
    config, node_id = item.config, item.nodeid
    if isinstance(item, pytest.Function):
        node_id = f"{shown_path(config, item.path).as_posix()}::{node_id.partition('::')[2]}"
    words = ["pytest"]
    if config.option.inifilename:
        words += ["-c", config.option.inifilename]
    overrides = config.option.override_ini or ()
    words += [w for o in overrides if o.startswith(("tvm_", "pythonpath")) for w in ("-o", o)]
    for option in OPTIONS:
        given = config.getoption(option.key)
        if given is not None and option.name not in _LEFT_OUT:
            values = given if isinstance(given, list) else [given]
            words += [option.flag if v is True else f"{option.flag}={v}" for v in values]
    if config.getini("tvm_shard"):
        words.append("--tvm-shard=1/1")
    if config.getoption("tvm_update_baseline"):
        words = [word for word in words if not word.startswith("--tvm-baseline=")]
    if is_known:  # or it would only xfail again, without a reproducer
        words.append("--runxfail")
    words.append(f"./{node_id}" if node_id.startswith(("-", "@")) else node_id)
    is_rerun = out.name == _FOLDER and (out.parent / MANIFEST).exists()
    words.append(f"--tvm-out={shown_path(config, out if is_rerun else out / _FOLDER).as_posix()}")
    return shell_line(words)
