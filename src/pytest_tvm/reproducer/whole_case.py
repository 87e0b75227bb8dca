"""Folders about a case as it ran, where there is no fault of TVM's to cut it down to."""

import contextlib
import hashlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.jobs import DumpIr
from pytest_tvm.core.outdir import OutDir
from pytest_tvm.core.result import Reduction, Result
from pytest_tvm.core.trial import Sample, Trial
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.judging.judge import Judge
from pytest_tvm.models.graph import count_nodes
from pytest_tvm.reproducer import record
from pytest_tvm.reproducer.model_files import save_model, save_samples

_NAME_LENGTH = 80


def keep_ir(judge: Judge, out: OutDir, case_id: str, trial: Trial, finding: Finding | None) -> str:
    """Writes the IR under ir/, and gives that folder's name."""
    name = out.place_for(f"ir/{_folder_name(case_id)}")
    with _filling(judge, out, name) as folder, contextlib.suppress(WorkerDiedError):
        judge.ask(DumpIr(finding.trial if finding else trial, folder, finding))
    return name


def keep_rejected(
    judge: Judge, out: OutDir, result: Result, trial: Trial, samples: list[Sample]
) -> str:
    """Writes the model, the inputs and the IR behind outputs that the user's own check rejects.

    They are the user's own, and only their test can show the fault, so nothing is for posting.
    """
    name, model = out.place_for(f"repro/{_folder_name(result.id)}"), trial.model.value
    with _filling(judge, out, name) as folder:
        save_model(model, folder)
        save_samples(model, samples, folder)
        (folder / "error.txt").write_text(f"{result.message}\n\n{result.log}\n", "utf-8", "replace")
        with contextlib.suppress(WorkerDiedError):
            judge.ask(DumpIr(trial, folder / "ir"))
        nodes = count_nodes(model)
        described = record.Record(
            cause=_folder_name(result.id),
            status=result.status,
            message=result.message,
            environment=judge.environment(trial),
            original=record.Original(result.model, result.model_sha256),
            reduction=Reduction(nodes, nodes, "not verified", holds_weights=True),
        )
        record.write_record(described, folder)
    return name


@contextlib.contextmanager
def _filling(judge: Judge, out: OutDir, name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=judge.scratch) as folder:
        yield Path(folder)
        out.copy_folder(Path(folder), name, last=record.FILE_NAME)


def _folder_name(case_id: str) -> str:
    """Ids that differ only in what a file's name cannot hold still get two folders."""
    digest = hashlib.sha256(ascii(case_id).encode()).hexdigest()[:6]
    plain = re.sub(r"[^A-Za-z0-9_.=]+", "-", case_id)[-_NAME_LENGTH:].strip("-.")
    return f"{plain}-{digest}"
