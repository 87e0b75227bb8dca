"""Which files `adapt` replaces, and which it leaves alone."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness_kit import RELU, UNSUPPORTED, proto

from pytest_tvm.adapt.destination import Destination
from pytest_tvm.adapt.output import Output
from pytest_tvm.adapt.remedies import output_name
from pytest_tvm.cli import main
from pytest_tvm.core.errors import UsageError
from pytest_tvm.models.loading import load_model


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(name, weight):
    """A model whose weights lie in a file of their own."""
    model = proto("(float[300000] x) => (float[300000] y) { y = Mul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300000, weight, "f"), "w"))
    Path(name).parent.mkdir(exist_ok=True)
    Path(f"{name}.data").unlink(missing_ok=True)
    onnx.save(model, name, save_as_external_data=True, location=f"{Path(name).name}.data")


def publish(source, out="out.onnx", force=False, sides=()):
    """All that `adapt` does but the search. Each part is the whole model."""
    path = Path(source).absolute()
    destination = Destination(Output(Path(out), path, str(path), force))
    destination.refuse_unsafe(may_split=bool(sides))
    with destination.staging() as staging:
        staging.stage(load_model(path), dict.fromkeys(sides, load_model(path)))
        return staging.publish({})


def write(*args, **options):
    return [str(path) for part in publish(*args, **options).parts.values() for path in part]


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def weight_in(name):
    onnx.checker.check_model(name)
    return onnx.numpy_helper.to_array(onnx.load(name).graph.initializer[0])[0]


def test_only_the_output_of_a_model_at_the_same_path_is_replaced():
    for weight in (1, 2):
        export("private/model.onnx", weight)
        assert write("private/model.onnx") == ["out.onnx", "out.onnx.data"]
    assert b"private" not in Path("out.onnx").read_bytes()
    export("b/model.onnx", 3)
    with pytest.raises(UsageError, match="--force"):
        write("b/model.onnx")
    assert weight_in("out.onnx") == 2
    assert write("b/model.onnx", force=True) == ["out.onnx", "out.onnx.data"]
    assert weight_in("out.onnx") == 3


@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_an_output_that_was_changed_since_is_the_users(name):
    export("m.onnx", 1)
    write("m.onnx")
    data = Path(name).read_bytes()
    Path(name).write_bytes(data.replace(b"Mul", b"Add").replace(b"\x80\x3f", b"\x00\x40"))
    with pytest.raises(UsageError, match="--force"):
        write("m.onnx")


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("keep", [shutil.move, shutil.copy])
def test_the_weights_of_a_model_that_was_set_aside_stay(keep, force):
    export("m.onnx", 1)
    write("m.onnx")
    keep("out.onnx", "v1.onnx")
    for weight in (2, 3):
        export("m.onnx", weight)
        assert write("m.onnx", force=force) == ["out.onnx", "out.onnx.2.data"]
    assert (weight_in("v1.onnx"), weight_in("out.onnx")) == (1, 3)


def test_an_output_can_be_adapted_in_turn_but_never_onto_itself():
    export("m.onnx", 1)
    write("m.onnx")
    with pytest.raises(UsageError, match="is never overwritten"):
        write("out.onnx", force=True)
    write("out.onnx", "again.onnx")
    assert weight_in("again.onnx") == 1


def test_parts_of_an_earlier_split_go_with_their_weights():
    export("m.onnx", 1)
    names = [
        f"out{part}.onnx{data}" for part in (".before", "", ".after") for data in ("", ".data")
    ]
    assert write("m.onnx", sides=["before", "after"]) == names
    export("m.onnx", 2)
    assert list(map(str, publish("m.onnx", sides=["after"]).removed)) == names[:2]
    assert weight_in("out.after.onnx") == 2
    write("m.onnx")
    assert sorted(files()) == ["m.onnx", "m.onnx.data", "out.onnx", "out.onnx.data"]


@pytest.mark.parametrize("name", ["out.before.onnx", "out.after.onnx"])
def test_a_file_with_the_name_of_a_part_is_the_users(name):
    export("m.onnx", 1)
    write("m.onnx", name)  # even if adapt wrote it, as a whole model
    before = files()
    with pytest.raises(UsageError, match=f"-o out.onnx: {name} exists.*--force"):
        write("m.onnx", sides=["after"])
    assert files() == before
    assert not publish("m.onnx").removed
    assert files().items() >= before.items()


def test_force_replaces_a_file_that_a_part_needs_and_deletes_no_other():
    export("m.onnx", 1)
    for side in ("before", "after"):
        Path(f"out.{side}.onnx").write_text("mine")
    assert publish("m.onnx", force=True, sides=["after"]).strangers == [Path("out.before.onnx")]
    assert (Path("out.before.onnx").read_text(), weight_in("out.after.onnx")) == ("mine", 1)


def test_a_part_that_was_changed_since_stops_even_a_whole_model():
    export("m.onnx", 1)
    write("m.onnx", sides=["after"])
    Path("out.after.onnx").write_bytes(files()["out.after.onnx"].replace(b"Mul", b"Add"))
    before = files()
    with pytest.raises(UsageError, match=r"out\.after\.onnx exists"):
        write("m.onnx")
    assert files() == before


def test_no_part_replaces_the_model_or_goes_through_a_link():
    export("out.after.onnx", 1)
    with pytest.raises(UsageError, match="is never overwritten"):
        write("out.after.onnx", force=True, sides=["after"])
    Path("other.before.onnx").symlink_to("nowhere")
    with pytest.raises(UsageError, match="is a link"):
        write("out.after.onnx", "other.onnx", force=True, sides=["before"])


def test_no_part_is_moved_if_a_file_took_the_name_of_one_during_the_search():
    export("m.onnx", 1)
    model = load_model(Path("m.onnx").absolute())
    with Destination(Output(Path("out.onnx"), Path("m.onnx"), "m", False)).staging() as staging:
        staging.stage(model, {"before": model, "after": model})
        Path("out.after.onnx").write_text("mine")
        with pytest.raises(UsageError, match="--force"):
            staging.publish({})
    assert sorted(files()) == ["m.onnx", "m.onnx.data", "out.after.onnx"]


@pytest.mark.usefixtures("adapt_borrows_the_worker")
def test_the_command_needs_force_for_a_foreign_file_and_verifies_nothing_without_a_device(capsys):
    onnx.save(proto(RELU), "m.onnx")
    Path("out.onnx").write_text("mine")
    command = ["adapt", "m.onnx", "-o", "out.onnx", "--device", "none"]
    assert (main(command), Path("out.onnx").read_text()) == (2, "mine")
    assert main([*command, "--force"]) == 0
    said = capsys.readouterr().out
    assert "not run:" in said
    assert "verified" not in said
    Output(Path("out.onnx"), Path("m.onnx"), str(Path("m.onnx").resolve()), False).refuse_unsafe()


@pytest.mark.usefixtures("adapt_borrows_the_worker")
def test_a_file_that_was_spoiled_in_the_writing_is_not_published(monkeypatch):
    onnx.save(proto(RELU), "m.onnx")
    stage, spoiled = Output.stage, proto(UNSUPPORTED)
    monkeypatch.setattr(Output, "stage", lambda output, _, folder: stage(output, spoiled, folder))
    assert main(["adapt", "m.onnx", "-o", "out.onnx"]) == 1
    assert not Path("out.onnx").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_leaves_no_staged_file_and_no_handler(monkeypatch, name):
    number = signal.Signals[name]
    onnx.save(proto(RELU), "m.onnx")
    monkeypatch.setattr(
        "pytest_tvm.isolation.client.Worker.start", lambda _: signal.getsignal(number)(number, None)
    )
    before = signal.signal(number, signal.SIG_DFL)  # nohup would have it ignored
    with pytest.raises(SystemExit, match=str(128 + number)):
        main(["adapt", "m.onnx", "-o", "out.onnx"])
    assert signal.signal(number, before) is signal.SIG_DFL
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_each_command_that_a_failure_prints_names_a_file_of_its_own(tmp_path):
    names = ["a/model.onnx", "b/model.onnx", "a/model.onnxtxt", "a.model.onnx", "model.onnx"]
    names += [f"{top}/{'deep/' * 60}model.onnx" for top in "ab"]
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    commands = [(Path(name), []) for name in names] + [(tmp_path / "model.onnx", [])]
    commands += [(Path("model.onnx"), ["--dim", f"N={size}"]) for size in (1, 2)]
    outputs = [output_name(shown, shown.absolute(), options) for shown, options in commands]
    assert outputs[:2] == ["a.model.tvm.onnx", "b.model.tvm.onnx"]
    assert len(set(outputs)) == len(commands)
    assert max(map(len, outputs)) < 100
