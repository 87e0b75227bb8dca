"""Measures coverage in each Python that has this folder on its path.

Hosts and workers are killed, so nothing runs when they exit. They save before each answer instead.
What a worker reaches in a job that it does not survive is lost.
"""

import os
import pickle
import sys
from multiprocessing.connection import Connection

import coverage

# After a fork, coverage.py turns to a data file of the child's own.
_measuring = coverage.Coverage(
    data_file=os.environ["COVERAGE_FILE"],
    data_suffix=True,
    auto_data=True,
    branch=True,
    config_file=False,
    include=[os.environ["COVERED"] + "/*"],
)
_measuring.set_option("run:disable_warnings", ["no-data-collected"])
_measuring.start()


def _saving_first(send):
    def save_and_send(*arguments):
        _measuring.save()
        return send(*arguments)

    return save_and_send


if any(word.endswith(".host") for word in sys.orig_argv):
    Connection.send_bytes = _saving_first(Connection.send_bytes)  # a worker's answer
    pickle.dump = _saving_first(pickle.dump)  # the host's
