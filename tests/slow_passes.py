"""Pipelines that leave a model right, and make it slow. They run in the worker."""

import os
import time
from pathlib import Path

from faulty_passes import rewriting
from tvm import relax

from pytest_tvm.core.marker import marker


def _twice(op, call, _):
    if op not in ("relax.matmul", "relax.nn.conv2d"):
        return None
    again = relax.Call(call.op, call.args, call.attrs)
    return relax.op.maximum(call, again)


def doubling(module):
    """Computes each product and convolution twice, once a file named "regressed" exists."""
    return rewriting("Twice", _twice)(module) if Path("regressed").exists() else module


def waiting_to_be_heard(module):
    marker.say("halfway")
    while not Path("heard").exists():
        time.sleep(0.01)
    return module


def dying_when_compiled_again(module):
    if Path("compiled").exists():
        os.abort()
    Path("compiled").touch()
    return module
