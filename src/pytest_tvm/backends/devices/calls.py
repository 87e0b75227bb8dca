"""Running a module through TVM's RPC. repro.py holds a copy, so it needs nothing of the plugin."""

from pathlib import Path
from typing import Any


def link(executable: Any, compiler: str, library: Path) -> None:
    from tvm.support import cc

    # A module without kernels names no triple, and would be packed for this machine.
    triple = cc.get_target_by_dump_machine(compiler)
    fcompile = cc.cross_compiler(compiler, get_target_triple=triple)
    executable.export_library(str(library), fcompile=fcompile)


def upload(session: Any, library: Path) -> Any:
    """Loads a linked library on the device, and leaves no file there."""
    try:
        session.upload(str(library))
        if session.download(library.name) != library.read_bytes():  # a full disk raises nothing
            raise OSError("the upload arrived incomplete, so the device's disk is probably full")
        return session.load_module(library.name)
    finally:
        session.remove(library.name)


def call_main(session: Any, machine: Any, arguments: list[Any]) -> Any:
    """RPC passes neither tuples nor shapes, so the outputs are fetched one by one."""
    import tvm_ffi

    def fetch(value: Any) -> Any:
        if isinstance(value, tuple):
            return [fetch(each) for each in value]
        if isinstance(value, tvm_ffi.Object) and not isinstance(value, tvm_ffi.Tensor):
            text = session.get_function("ffi.ToJSONGraphString")(value, None)
            return tvm_ffi.serialization.from_json_graph_str(text)
        return value

    machine.module["set_input"]("main", *arguments)
    machine.invoke_stateful("main")
    return fetch(machine.get_outputs("main"))
