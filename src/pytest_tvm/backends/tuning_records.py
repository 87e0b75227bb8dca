"""MetaSchedule's records, kept from one compile of a module to the next."""

import contextlib
import hashlib
import io
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_tvm.core.cpu import cpu_name
from pytest_tvm.core.outdir import write_atomically
from pytest_tvm.core.toolchain import Toolchain

_FILES = ("database_workload.json", "database_tuning_record.json")


@contextlib.contextmanager
def kept_records(
    toolchain: Toolchain, module_text: Callable[[], str], tvm: str
) -> Iterator[str | None]:
    """A private copy, because TVM cannot read records that were cut off or written by two."""
    if not (toolchain.records and toolchain.steps.tunes):
        yield None
        return
    facts = module_text(), toolchain.target, tvm, cpu_name(), os.environ.get("TVM_NUM_THREADS")
    archive = toolchain.records / hashlib.sha256(repr(facts).encode()).hexdigest()
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(OSError, KeyError, EOFError, zipfile.BadZipFile):
            with zipfile.ZipFile(archive) as kept:
                contents = {name: kept.read(name) for name in _FILES}
            for name, data in contents.items():
                Path(folder, name).write_bytes(data)
        yield folder
        with contextlib.suppress(OSError):  # records that cannot be kept only cost time
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w") as kept:
                for name in _FILES:
                    kept.write(Path(folder, name), name)
            write_atomically(archive, packed.getvalue())
