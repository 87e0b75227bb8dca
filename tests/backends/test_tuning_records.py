"""What tuning keeps and shows. tests/long/test_tuning.py has the real trials."""

from dataclasses import replace
from pathlib import Path

from harness_kit import RELU

from pytest_tvm.backends.tuning_records import kept_records
from pytest_tvm.core.toolchain import Toolchain

FILES = ("database_workload.json", "database_tuning_record.json")


def tune(toolchain, module="module", tvm="0.27"):
    """Adds a trial, and gives how many there were before."""
    with kept_records(toolchain, lambda: module, tvm) as folder:
        for name in FILES:
            with Path(folder, name).open("a") as file:
                earlier = file.tell()
                file.write("x")
    return earlier


def test_records_serve_only_the_same_module_target_and_tvm_and_never_when_damaged(tmp_path):
    toolchain = Toolchain("tuned", records=tmp_path)
    assert [tune(toolchain), tune(replace(toolchain, tune_trials=99))] == [0, 1]
    others = [
        tune(toolchain, "other"),
        tune(toolchain, tvm="0.28"),
        tune(replace(toolchain, target="c")),
    ]
    assert others == [0, 0, 0]
    for archive in tmp_path.iterdir():
        archive.write_bytes(archive.read_bytes()[:-30])
    assert [tune(toolchain), tune(toolchain)] == [0, 1]


def test_progress_arrives_while_the_job_still_runs(lab):
    heard = []

    def hear(text):
        heard.append(text)
        (lab.folder / "heard").touch()

    lab.engine = lab.new_engine(progress=hear, cwd=lab.folder)
    case = lab.case(RELU, pipeline="slow_passes:waiting_to_be_heard", timeout=60)
    assert lab.check(case).status == "passed"
    assert heard == [f"{case.label}: halfway"]
