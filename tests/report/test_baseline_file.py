import codecs
import re
import threading
import tomllib
from pathlib import Path

import pytest
from sample_reports import case

from pytest_tvm.core.errors import UsageError
from pytest_tvm.core.known import Known
from pytest_tvm.core.result import Difference, Fault, Status
from pytest_tvm.report.baseline import read_baseline
from pytest_tvm.report.baseline_file import update_lock
from pytest_tvm.report.history import Listing

A = "zoo/a.onnx::opset17-static"
HEADER = f'[cases."{A}"]\n'


def libraries(tvm="0.27.0", **others):
    return {"tvm": tvm, "tvm_ffi": "0.1.14", "onnx": "1.20.0", "onnxruntime": "1.24.1"} | others


def result(status="passed", cause=None, model="zoo/a.onnx", **fields):
    defaults = {"model_sha256": "aa", "model_inputs": {"x": "float32[1,3]"}}
    return case(model, status, cause=cause, **defaults | fields)


def zoo_of(*results, opset=17):
    """The zoo of a run that planned these cases. `opset` is the one the models are exported at."""
    zoo = {}
    for each in results:
        listing = zoo.setdefault(
            each.model, Listing([], each.model_sha256, opset, each.model_inputs)
        )
        listing.names.append(each.id.partition("::")[2])
    return zoo


class File:
    """A baseline that is read afresh for each use, as separate runs would."""

    def __init__(self, path):
        self.path = path

    def read(self, zoo=None, roots=("zoo",)):
        """`zoo` is what the run found under `roots`. Without it, the run searched nothing."""
        baseline = read_baseline(self.path, may_be_missing=True)
        baseline.follow(roots if zoo is not None else [], zoo or {})
        return baseline

    def update(self, *results, zoo=None, tvm="0.27.0"):
        return self.read(zoo).update(results, libraries(tvm))

    def judge(self, result, zoo=None, **others):
        return self.read(zoo).judge(result, libraries(result.tvm, **others))

    def gone(self, zoo, *results, roots=("zoo",), tvm="0.27.0"):
        return self.read(zoo, roots).gone(tvm, results)

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    def replace(self, old, new):
        assert old in self.text
        self.path.write_text(self.text.replace(old, new), encoding="utf-8")


@pytest.fixture
def file(tmp_path):
    return File(tmp_path / "baseline.toml")


@pytest.mark.parametrize(
    ("was", "now", "verdict"),
    [
        (("mismatch", "c1"), ("mismatch", "c1"), "known"),
        (("mismatch", "c1"), ("mismatch", "c2"), "changed"),
        (("mismatch", "c1"), ("crash", "c1"), "changed"),
        (("mismatch", None), ("mismatch", "c2"), "known"),
        (("timeout", "c1"), ("timeout", "c2"), "known"),
        (("invalid-model",), ("invalid-model",), "known"),
        (("mismatch", "c1"), ("passed",), "fixed"),
        (("mismatch", "c1"), ("skipped",), None),
        (("passed",), ("mismatch", "c1"), "new"),
        (("passed",), ("no-reference",), "changed"),
        (("passed",), ("passed",), None),
        (("skipped",), ("crash", "c1"), "new"),
        (("plugin-error",), ("plugin-error",), "new"),
        (None, ("crash", "c1"), "new"),
        (None, ("passed",), None),
    ],
)
def test_verdict(file, was, now, verdict):
    file.update(*[result(*was)] if was else [])
    assert file.judge(result(*now)).baseline == verdict


@pytest.mark.parametrize(
    ("tvm", "cause"),
    [
        ("0.26.0", "old"),
        ("0.28.0.post1", "recent"),
        ("0.27.0", "old"),
        ("0.100.dev3", "recent"),
        ("0.9.0", "old"),
    ],
)
def test_a_release_is_held_to_its_own_line_or_else_the_nearest(file, tvm, cause):
    file.update(result("crash", "recent"), tvm="0.28.0")
    file.update(result("crash", "old"), tvm="0.26.0")
    assert file.read().recorded(A, tvm) == Known(Status.CRASH, cause)
    assert file.judge(result("crash", cause, tvm=tvm)).baseline == "known"


def test_a_recorded_release_does_not_borrow_the_failures_of_another(file):
    file.update(result("crash", "c"), tvm="0.26.0")
    file.update(result(model="zoo/b.onnx"))
    assert file.judge(result("crash", "c")).baseline == "new"


def test_news_says_what_moved(file):
    file.update(result(), tvm="0.26.0")
    now = result("crash", "c", model_sha256="bb", model_inputs={"x": "float32[N,3]"})
    assert file.judge(now, onnx="1.21.0").moved == [
        "it was recorded as passed",
        'this model file changed: the batch dim of input "x" went from 1 to N',
        "tvm went from 0.26.0 to 0.27.0",
        "onnx went from 1.20.0 to 1.21.0",
    ]


@pytest.mark.parametrize(
    ("inputs", "text"),
    [
        ({"x": "float32[1,3]"}, "its inputs are the same"),
        ({"x": "float32[1,8]"}, 'dim 1 of input "x" went from 3 to 8'),
        ({"x": "int8[1,3]"}, 'input "x" went from float32[1,3] to int8[1,3]'),
        ({"x": "float32[3]"}, 'input "x" went from float32[1,3] to float32[3]'),
        ({"y": "bool[]"}, 'input "x" was removed; input "y" was added'),
    ],
)
def test_a_model_change_in_words(file, inputs, text):
    file.update(result())
    moved = file.judge(result("crash", model_sha256="bb", model_inputs=inputs)).moved
    assert moved[1:] == [f"this model file changed: {text}"]


def off_by(error, **fields):
    return result(
        "mismatch", "c", differences=[Difference("y", "values", "", error=error)], **fields
    )


@pytest.mark.parametrize(
    ("error", "verdict"), [(1e-6, "known"), (0.002, "known"), (73.0, "changed"), (None, "changed")]
)
@pytest.mark.parametrize("has_field", [True, False])
def test_a_mismatch_that_grows_far_worse_is_news(file, error, verdict, has_field):
    file.update(off_by(0.00025, message="3 of 8 values differ, error 0.00025 (allowed 3e-05)"))
    if not has_field:
        file.replace(" error = 0.00025,", "")
    now = off_by(error)
    assert file.judge(now).baseline == verdict
    assert (file.read().recorded(A, "0.27.0", now.differences) is None) == (verdict == "changed")
    assert file.update(now) == (error != 0.002)
    assert file.judge(now).baseline == "known"


@pytest.mark.parametrize("knows_opset", [True, False])
def test_an_export_at_another_opset_continues_the_native_case_only(file, knows_opset):
    before = [result("crash", "c", opset=13), result(opset=21)]
    for tvm in ("0.26.0", "0.27.0"):
        file.update(*before, zoo=zoo_of(*before, opset=13 if knows_opset else None), tvm=tvm)
    now = result(model_sha256="bb")
    assert file.judge(now, zoo_of(now)).baseline == "fixed"
    assert file.gone(zoo_of(now), now) == []
    file.update(now, zoo=zoo_of(now))
    assert list(tomllib.loads(file.text)["cases"]) == [A, before[1].id]
    assert file.read(zoo_of(now)).recorded(A, "0.26.0") == Known(Status.CRASH, "c")


def test_a_copy_is_a_new_model_and_equal_files_that_move_keep_their_own_history(file):
    a, b = result("crash", "a"), result("crash", "b", "zoo/b.onnx")
    file.update(a, b)
    copy = result("crash", "a", "zoo/copy.onnx")
    assert file.judge(copy, zoo_of(a, b, copy)).baseline == "new"
    moved = [result("crash", "a", "zoo/z/a.onnx"), result("crash", "b", "zoo/y/b.onnx")]
    assert [file.judge(each, zoo_of(*moved)).baseline for each in moved] == ["known", "known"]


def test_a_table_that_moves_onto_the_users_words_keeps_both(file):
    file.update(result("crash", "c", "zoo/old.onnx"))
    file.path.write_text(file.text + f"\n# mine\n{HEADER}note = 'kept'\n")
    now = result("crash", "c")
    file.update(now, zoo=zoo_of(now))
    assert "# mine" in file.text
    assert (file.judge(now).baseline, file.judge(now).notes) == ("known", ["note: kept"])


def test_a_file_that_was_never_readable_is_new(file):
    broken = result("invalid-model", id="zoo/a.onnx::model", model_sha256="")
    assert file.judge(broken, zoo_of(broken)).baseline == "new"


def test_an_error_in_a_message_speaks_of_the_first_output_only(file):
    file.update(result("mismatch", "c", message="values differ, error 0.001 (allowed 3e-05)"))
    outputs = [Difference("y", "values", "", error=error) for error in (0.001, 5.0)]
    assert file.judge(result("mismatch", "c", differences=outputs)).baseline == "known"


def test_an_update_drops_the_entry_of_a_file_that_can_be_read_again(file):
    file.update(result("invalid-model", id="zoo/a.onnx::model", model_sha256=""))
    assert file.judge(result(), zoo_of(result())).baseline == "fixed"
    file.update(result(), zoo=zoo_of(result()))
    assert list(tomllib.loads(file.text)["cases"]) == [A]


def test_tables_and_releases_are_sorted(file):
    file.update(result(model="zoo/b.onnx"), tvm="0.100.0")
    file.update(result(model="zoo/b.onnx"), result(), tvm="0.27.0")
    document = tomllib.loads(file.text)
    assert list(document) == ["format", "libraries", "models", "cases"]
    assert [(name, list(table)) for name, table in document["cases"].items()] == [
        (A, ["0.27"]),
        ("zoo/b.onnx::opset17-static", ["0.27", "0.100"]),
    ]


def test_what_the_user_wrote_and_what_did_not_run_survive_an_update(file):
    other = result("crash", "c", "zoo/b.onnx")
    file.update(result("crash", "c1"), other)
    notes = 'issue = "https://example.org/7#top"\nnote = """\n[not a table]\n# nor a comment"""\n'
    file.replace(HEADER, f"# above\n{HEADER}{notes}")
    file.replace('cause = "c1" }', 'cause = "c1", owner = "kim" }  # beside')

    file.update(result("mismatch", "c2"), result(model="zoo/0.onnx"))

    line = '"0.27" = { status = "mismatch", cause = "c2", owner = "kim" }  # beside\n'
    assert f"# above\n{HEADER}{notes}{line}" in file.text
    assert file.judge(other).baseline == "known"
    assert file.judge(result("mismatch", "c2")).notes[0] == "issue: https://example.org/7#top"


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "spaced": lambda text: text.replace(" = ", "=").replace("\n[", "\n\n\n[").encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_an_update_without_news_leaves_every_byte(file, save):
    file.update(result("timeout", "here", message="after 9 s"), result(opset=13))
    file.path.write_bytes(data := save(file.text))
    assert not file.update(result("timeout", "there", message="after 8 s"), result(opset=13))
    assert file.path.read_bytes() == data


@pytest.mark.parametrize("style", ["bom", "crlf", "utf-16"])
def test_an_update_keeps_the_bom_and_the_line_ends(file, style):
    file.update(result())
    text = file.text
    file.path.write_bytes(SAVED_AS[style](text))
    assert file.update(result("crash"))
    assert file.path.read_bytes() == SAVED_AS[style](text.replace('"passed"', '"crash"'))


@pytest.mark.parametrize(
    ("encoding", "comment"),
    [("utf-8", "日本語の表".encode("shift_jis")), ("utf-8", b"caf\xe9"), ("cp1252", b"\x80")],
)
def test_bytes_that_are_not_utf8_stay_and_spoil_no_id(file, encoding, comment):
    known = result("crash", "c", "zoo/modèle.onnx")
    file.update(known)
    data = file.text.encode(encoding).replace(b'static"]', b'static"] # ' + comment)
    file.path.write_bytes(data)
    assert file.judge(known).baseline == "known"
    file.update(result("mismatch", "c", known.model))
    assert file.path.read_bytes() == data.replace(b"crash", b"mismatch")


def test_updates_take_turns_whatever_their_temporary_folder(file, monkeypatch):
    def other_run():
        with update_lock(file.path):
            file.update(result(model="zoo/b.onnx"))

    with update_lock(file.path):
        stale = file.read()
        monkeypatch.setattr("tempfile.tempdir", str(file.path.parent))
        other = threading.Thread(target=other_run)
        other.start()
        other.join(0.3)  # enough to finish, if the lock let it
        stale.update([result()], libraries())
    other.join()
    assert len(tomllib.loads(file.text)["cases"]) == 2
    assert list(file.path.parent.iterdir()) == [file.path]


@pytest.mark.parametrize(
    "name", ['q"uote', "back\\slash", "new\nline\r", "]#[ = '", "模型😀", "\x00\x7f\u2028", "0.27"]
)
def test_odd_text_round_trips(file, name):
    odd = result("crash", name, name, message=name, model_inputs={name: name})
    file.update(odd)
    file.update(result())
    assert file.judge(odd).baseline == "known"
    assert not file.update(odd)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("format = 2\ncases = 1", "is in format 2, .* up to 1. Upgrade pytest-tvm"),
        ("[cases]", "has no format number"),
        ("format = 1\n<<<<<<< HEAD\n", "is damaged: .*line 2.* Mend it"),
        ("format = 1\ncases = 3", "is damaged: cases: Expected `object`"),
        ("format = 1\ncases.a = 3", "is damaged: cases.'a': Expected `object`"),
        ('format = 1\ncases.a."0.27".status = "fail"', "cases.'a': Invalid enum value 'fail'"),
        ('format = 1\ncases.a.0.27.status = "crash"', "cases.'a': a release needs quotes"),
    ],
)
def test_a_bad_file_is_refused_by_name(file, text, complaint):
    file.path.write_text(text)
    with pytest.raises(UsageError, match=f"baseline.toml.*{complaint}"):
        file.read()


def test_a_missing_file_says_how_to_make_one(file):
    with pytest.raises(UsageError, match="--tvm-update-baseline creates it"):
        read_baseline(file.path, may_be_missing=False)


def test_an_empty_file_is_filled(file):
    file.path.touch()
    file.update(result())
    assert file.read().recorded(A, "0.27.0") == Known(Status.PASSED, None)


def test_a_layout_that_an_update_would_spoil_is_left_alone(file):
    file.path.write_text(text := f'format = 1\n[cases."{A}"."0.27"]\nstatus = "passed"\n')
    with pytest.raises(UsageError, match="was left as it is"):
        file.update(result("crash"))
    assert file.text == text


@pytest.mark.parametrize(
    "theirs",
    [
        "[[links]]\na = 1\n[[links]]\nb = 2",
        "team.lead = 'kim'\nteam.size = 3",
        "[cases]  # all\n[cases.z.more]\na = [\n  [1],\n]\n[owners]\na = 1\n[cases.y]\nb = 2",
        f'{HEADER}since = 2026-01-31\n"0.27" = {{ status = "passed", at = 10:00:00 }}',
    ],
)
def test_any_toml_of_the_users_survives_an_update(file, theirs):
    file.path.write_text(text := f"format = 1\n{theirs}")
    expected = tomllib.loads(text)
    line = expected.setdefault("cases", {}).setdefault(A, {}).setdefault("0.27", {})
    line["status"] = "crash"
    file.update(result("crash"))
    assert tomllib.loads(file.text).items() >= expected.items()


def test_the_passes_of_a_removed_model_are_gone(file):
    file.update(result(), result("crash", "c", opset=13))
    assert file.gone({}) == file.gone({}, roots=["."]) == file.gone({}, tvm="0.28.0") == [A]


@pytest.mark.parametrize(
    ("model", "root"),
    [("zoo/a.onnx", "zoo/b.onnx"), ("zoo/a.onnx", "zo"), ("hf://org/repo/a.onnx", ".")],
)
def test_a_model_that_was_not_searched_for_is_not_gone(file, model, root):
    file.update(result(model=model))
    assert file.gone({}, roots=[root]) == []


RESHAPED = {"model_sha256": "bb", "model_inputs": {"x": "float32[N,3]"}}


@pytest.mark.parametrize(
    ("now", "is_gone"),
    [
        (result(opset=13), False),
        (result(opset=13, **RESHAPED), False),
        (result(dims="N=2"), False),
        (result(dims="N=2", model_sha256="bb"), False),
        (result(dims="N=2", **RESHAPED), True),
        (result("unconvertible", opset=13), False),
        (result("no-reference", opset=21, model_sha256="bb"), True),
    ],
)
def test_an_unplanned_case_is_gone_only_if_its_model_explains_that(file, now, is_gone):
    file.update(result())
    assert file.gone(zoo_of(now), now) == [A] * is_gone


def test_a_deselected_case_is_not_gone(file):
    file.update(result())
    other = result(opset=13, **RESHAPED)
    assert file.gone(zoo_of(result())) == file.gone(zoo_of(other, result()), other) == []


def test_an_update_drops_a_gone_case_release_by_release(file):
    kept = result(model="zoo/b.onnx", model_sha256="bb")
    for tvm in ("0.26.0", "0.27.0"):
        file.update(result(), kept, tvm=tvm)
    planned = zoo_of(kept)

    file.update(kept, zoo=planned)
    assert (file.gone(planned), file.gone(planned, tvm="0.26.0")) == ([], [A])
    file.update(kept, zoo=planned, tvm="0.26.0")
    assert "a.onnx" not in file.text


def test_the_users_words_outlive_a_gone_case(file):
    file.update(result())
    file.replace('"passed" }', '"passed", owner = "kim" } # beside')
    file.update(zoo={})
    assert file.text.endswith(f'{HEADER}# {{ owner = "kim" }}\n# beside\n')


@pytest.mark.lengthy
def test_a_large_file_takes_another_release(file):
    results = [result(model=f"zoo/{n // 4}.onnx", opset=n % 4) for n in range(1000)]
    file.update(*results)
    file.update(*results, tvm="0.28.0")
    assert file.text.count('"0.27" = { status = "passed" }\n"0.28" = { status = "passed" }') == 1000


def test_the_example_in_the_docs_is_a_baseline(file):
    page = (Path(__file__).parents[2] / "docs" / "nightly.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```toml\n(format = .*?)```", page, re.DOTALL)
    file.path.write_text(example, encoding="utf-8")
    celu = result("unsupported", "celu-unsupported-ed7125", "zoo/celu.onnx", opset=18)
    assert file.judge(celu).baseline == "known"
    assert file.judge(celu).notes == ["note: needed by the speech models"]


@pytest.mark.parametrize("behind", [["b", "c"], []])
def test_a_search_that_stops_at_the_first_fault_keeps_what_is_known_behind_it(file, behind):
    def failing(*causes, searched):
        findings = [Fault(status=Status.MISMATCH, message="", cause=cause) for cause in causes]
        return result("mismatch", causes[0], findings=findings, searched=searched)

    def line():
        return tomllib.loads(file.text)["cases"][A]["0.27"]

    file.update(failing("a", *behind, searched="all"))
    file.update(failing("another", searched="first"))
    assert (line()["cause"], line()["also"]) == ("another", behind)
    file.update(result())
    assert line() == {"status": "passed"}
