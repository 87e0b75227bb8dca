"""With this folder on PYTHONPATH, the process that imports TVM gets the faulty passes."""

import sys

if "pytest_tvm.worker.host" in sys.orig_argv:
    import planted_in_passes  # noqa: F401
