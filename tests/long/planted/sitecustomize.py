"""With this folder on PYTHONPATH, the process that imports TVM gets the planted faults."""

import sys

if "pytest_tvm.worker.host" in sys.orig_argv:
    import planted_faults  # noqa: F401
