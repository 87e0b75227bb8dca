"""A link that drops or stalls is never TVM's fault."""

import contextlib
import socket
import threading

import pytest
from rpc_servers import HOST

NEG = "(float[2] x) => (float[2] y) { y = Neg (x) }"


@contextlib.contextmanager
def relay(server, fates):
    """Passes sessions on to the server. Each call of a model meets the next of `fates`."""
    fates, listener = iter(fates), socket.create_server((HOST, 0))

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                fate = next(fates, None) if b"invoke_stateful" in data else None
                if fate == "drop":
                    break
                if fate != "stall":
                    target.sendall(data)
        for each in (source, target):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection((HOST, server.port))
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield f"--tvm-device=rpc://{HOST}:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "fates", [["drop", "drop"], pytest.param(["stall"], marks=pytest.mark.slow)], ids=str
)
def test_trouble_that_passes_is_no_fault(project, servers, fates):
    project.add("m.onnx", NEG)
    # The first call is that of the trivial model with which each run begins.
    with relay(servers.start(), [None, *fates]) as option:
        project.run(option, "--tvm-timeout=3").assert_outcomes(passed=1)
    [case] = project.cases().values()
    assert "did not show again" in case["notes"][-1]


@pytest.mark.lengthy
def test_a_link_that_keeps_dropping_stops_the_run(project, servers):
    project.add("m.onnx", NEG)
    with relay(servers.start(), [None, *["drop"] * 20]) as option:
        result = project.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*drops or stalls*"])
    assert not list(project.path.rglob("ISSUE.md"))
