"""The `save that` line runs as it is printed, wherever the model lies and whatever its name."""

import subprocess
import sys
import tarfile

import pytest
from harness_kit import UNSUPPORTED
from printed_commands import assert_runs, printed

from pytest_tvm.cli import main
from pytest_tvm.core.text import shell_line

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the shell is another")
#: Its two ends fit together only where the length is even.
U_NET = """(float[1,1,L] x) => (float[1,2,L] y) <float[1,1,2] k = {1, -2}, int64[1] one = {1}> {
    down = Conv <strides = [2]> (x, k)  s = Shape (x)  lead = Shape <end = 2> (down)
    length = Shape <start = 2> (x)  sizes = Concat <axis = 0> (lead, length)
    up = Resize (down, "", "", sizes)  y = Concat <axis = 1> (up, x) }"""


def words_of(command):
    """As a shell reads them."""
    output = subprocess.check_output(f"printf '%s\\0' {command}", shell=True)
    return output.decode().split("\0")[:-1]


def save(result):
    [command] = [command for label, command in printed(result) if label == "save that"]
    return main(words_of(command)[1:])


def test_a_shell_reads_back_any_name():
    words = ["a\nb.onnx", "-\t%s\\n'$(false)'", "\u00a0é", "plain", "two words"]
    assert shell_line(words).isprintable()
    assert words_of(shell_line(words)) == words


def test_one_of_the_models_in_an_archive_in_the_fused_pipeline(project, capsys):
    with tarfile.open(project.zoo / "both.tar.gz", "w:gz") as archive:
        for name in ("new\nline.onnx", "other.onnx"):
            path = project.add(name, UNSUPPORTED)
            archive.add(path, f"inner/{name}")
            path.unlink()
    assert save(project.run("--tvm-pipeline=fused", "-k", "line")) == 0
    [written] = project.path.glob("*.tvm.onnx")
    assert written.name.startswith("zoo.both.tar.gz.inner.new_line-")
    assert main(["adapt", "zoo/both.tar.gz/inner/otter.onnx", "-o", "x.onnx"]) == 2
    assert "holds no model at inner/otter.onnx" in capsys.readouterr().err


@pytest.mark.slow
def test_a_u_net(project, lab):
    lab.skip_before("0.27", "earlier releases import it")
    lab.skip_if_mended(U_NET, shape_mode="dynamic")
    project.add("unet.onnx", U_NET)
    assert save(project.run("--tvm-shape-modes=dynamic", "--tvm-findings=1")) == 0


@pytest.mark.slow
def test_a_file_with_a_newline_in_its_name(project):
    project.add("new\nline.onnx", UNSUPPORTED)
    commands = printed(project.run())
    assert [label for label, _ in commands] == ["save that", "rerun"]
    for each in commands:
        assert_runs(*each, project.path)
