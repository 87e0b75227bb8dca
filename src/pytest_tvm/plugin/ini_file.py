"""Noticing that the path in `--tvm-models PATH` has led pytest to another ini file.

pytest looks for that file before it knows this plugin's options, so it takes their values for
test paths. By the time that a plugin loads, the file has been read.
"""

import itertools
import os
import shlex

import pytest

from pytest_tvm.plugin.declare import OPTIONS


def refuse_a_misled_search(config: pytest.Config) -> None:
    words = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    flags = {option.flag for option in OPTIONS if option.metavar}
    apart = [
        f"{flag}={value}"
        for flag, value in itertools.pairwise(map(str, words))
        if flag in flags and os.path.exists(value)  # noqa: PTH110 (it never raises)
    ]
    if not apart or config.option.inifilename:
        return
    # pytest has no public way to ask which file it would have found.
    from _pytest.config.findpaths import get_common_ancestor, get_dirs_from_args, locate_config

    start, tests = config.invocation_params.dir, get_dirs_from_args(config.option.file_or_dir)
    meant = locate_config(start, [get_common_ancestor(start, tests), *tests])[1]
    if meant != config.inipath:
        raise pytest.UsageError(
            f'Write {shlex.join(apart)}, with "=". Without it pytest takes the value for a test '
            f"path, and so reads {config.inipath or 'no ini file'} "
            f"in place of {meant or 'no ini file'}."
        )
