"""AArch64 under qemu-user. repro.py holds a copy, so it needs nothing of the plugin."""

import hashlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path
from typing import Any

from pytest_tvm.core.user_cache import user_cache

#: TVM's RPC loop on a pair of pipes. It opens no port, and dies with its parent.
SERVER = r"""
#include <signal.h>
#include <sys/prctl.h>
#include <tvm/ffi/function.h>
#include <unistd.h>
using namespace tvm::ffi;

int main(int, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  signal(SIGSEGV, SIG_DFL);
  std::string folder = std::string(argv[1]) + "/";
  int in = atoi(argv[2]), out = atoi(argv[3]);
  auto define = [](const char* name, auto f) { Function::SetGlobal(name, Function::FromTyped(f)); };
  define("server.pid", []() -> int64_t { return getpid(); });
  define("tvm.rpc.server.workpath", [=](std::string name) { return folder + name; });
  define("tvm.rpc.server.load_module", [=](std::string name) -> Any {
    return Function::GetGlobalRequired("ffi.ModuleLoadFromFile")(folder + name);
  });
  auto send = [=](Bytes data) -> int64_t { return write(out, data.data(), data.size()); };
  auto receive = [=](size_t size) {
    static char buffer[65536];
    return Bytes(buffer, std::max<ssize_t>(0, read(in, buffer, std::min(size, sizeof buffer))));
  };
  auto serve = Function::GetGlobalRequired("rpc.ServerLoop");
  serve(Function::FromTyped(send), Function::FromTyped(receive));
}
"""


def start_emulator(command: list[str], folder: str) -> Any:
    """A session with a new server, which keeps its uploads in `folder`."""
    import tvm.rpc

    return tvm.rpc.RPCSession(tvm.get_global_func("rpc.CreatePipeClient")(*command, folder))


def emulator_command(cc: str) -> list[str]:
    """Builds the server once, on the AArch64 wheels of the installed TVM."""
    qemu = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
    needs = {"qemu-user": qemu, "g++-aarch64-linux-gnu": shutil.which(cc)}
    if not qemu or not all(needs.values()):
        missing = " ".join(package for package, program in needs.items() if not program)
        raise OSError(f"a program is missing. On Debian or Ubuntu: apt install {missing}")
    pins = [f"{n}=={importlib.metadata.version(n)}" for n in ("apache-tvm", "apache-tvm-ffi")]
    name = hashlib.sha256(repr((pins, cc, SERVER)).encode()).hexdigest()[:16]
    cache = user_cache()
    folder = cache.absolute() / f"qemu-{name}"
    if not (folder / "server").exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory(dir=cache) as new:
            build_server(pins, cc, Path(work), Path(new, "built"))
            if not (folder / "server").exists():  # another run may have been faster
                shutil.rmtree(folder, ignore_errors=True)
                Path(new, "built").rename(folder)
    loader = Path(output_of(cc, "-print-file-name=ld-linux-aarch64.so.1").strip()).resolve()
    libraries = f"LD_LIBRARY_PATH={folder}:{loader.parent}"
    return [qemu, "-L", str(loader.parents[1]), "-E", libraries, str(folder / "server")]


def build_server(pins: list[str], cc: str, work: Path, folder: Path) -> None:
    python: str | Path = sys.executable
    if not importlib.util.find_spec("pip"):
        venv.create(work / "venv", with_pip=True)
        python = work / "venv/bin/python"
    wheels = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64"]
    output_of(python, "-m", "pip", "download", "--quiet", *wheels, f"--dest={work}", *pins)
    wanted = ("tvm/lib/libtvm_runtime", "tvm_ffi/lib/libtvm_ffi.so", "tvm_ffi/include/")
    for wheel in work.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work, [n for n in archive.namelist() if n.startswith(wanted)])
    folder.mkdir()
    libraries = [p for p in work.glob("tvm*/lib/*.so") if "cuda" not in p.name]
    copies = [shutil.copy(library, folder) for library in libraries]
    (work / "server.cc").write_text(SERVER)
    options = ["-std=c++17", f"-I{work}/tvm_ffi/include", "-Wl,--no-as-needed"]
    output_of(cc, work / "server.cc", *options, *copies, "-o", folder / "server")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"this failed: {' '.join(map(str, command))}\n{done.stderr[-1500:]}")
    return done.stdout
