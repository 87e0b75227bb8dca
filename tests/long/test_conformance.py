import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from long.conformance_zoo import write_zoo

from pytest_tvm.core.result import Status


def disagreements(statuses, plain):
    """The models that are blamed though right, and those that pass though wrong."""
    blamed = [name for name, s in statuses.items() if plain[name] == "right" and Status(s).is_red]
    missed = [name for name, s in statuses.items() if plain[name] == "wrong" and s == "passed"]
    return blamed, missed


def is_shown_on_drawn_inputs(notes):
    """Whether TVM fails only on inputs that were drawn, and against both references."""
    is_drawn = any(note.startswith("it fails with ") for note in notes)
    return is_drawn and "onnx.reference agrees with onnxruntime" in notes


def is_mended_later(name, notes, lab):
    """Before 0.27 these miss negative indices. onnxruntime cannot say so at their opset."""
    is_old = lab.is_on("0.25") or lab.is_on("0.26")
    is_negative = "it fails with negative indices" in notes
    return is_old and is_negative and name.startswith(("gathernd", "scatternd"))


def test_no_false_blame_and_no_missed_fault(project, lab):
    write_zoo(project.zoo)
    plain_file = project.path / "plain.json"
    script = Path(__file__).with_name("plain_check.py")
    subprocess.run(
        [sys.executable, script, project.zoo, plain_file], capture_output=True, check=True
    )
    project.run("-n", "2", "--tvm-reduce=0", "--tb=no", "-q", "-rN")

    plain = json.loads(plain_file.read_text())
    static = [case for case in project.cases().values() if case["shape_mode"] == "static"]
    statuses = {case["model"].split("/")[1]: case["status"] for case in static}
    print(project.report()["environment"], Counter(statuses.values()), Counter(plain.values()))
    assert statuses.keys() == plain.keys()
    assert not {"plugin-error", "invalid-model"} & set(statuses.values())
    blamed, missed = disagreements(statuses, plain)
    # The plain script runs only the stored inputs, so it cannot speak for drawn ones.
    notes = {case["model"].split("/")[1]: case.get("notes", []) for case in static}
    on_drawn = [name for name in blamed if is_shown_on_drawn_inputs(notes[name])]
    on_drawn += [name for name in blamed if is_mended_later(name, notes[name], lab)]
    print("right on the stored inputs, and wrong on drawn ones:", on_drawn)
    assert (sorted(set(blamed) - set(on_drawn)), missed) == ([], [])
    excused = [n for n, s in statuses.items() if plain[n] == "wrong" and s == "inconclusive"]
    assert [name for name in excused if not name.startswith("logsoftmax_small_")] == []
