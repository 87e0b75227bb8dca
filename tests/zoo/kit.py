"""Model files in the forms that zoos hold, and ways to look at them without running TVM."""

import io
import tarfile
import zipfile

import numpy as np
import onnx
from harness_kit import proto
from onnx import numpy_helper

from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.labels import label_sources

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 12345\n"
HTML = b"\n\n<!DOCTYPE html>\n<html><body>" + b"Sign in " * 50_000


def weight(rows=300):
    """With 300 rows, a model that holds it is too large to be read whole."""
    return np.random.default_rng(0).standard_normal((rows, 200)).astype(np.float32)


def matmul(rows=300, place="initializer"):
    """y = x @ weight(rows), with the weight in an initializer, a constant or a subgraph."""
    head = f"(float[2,{rows}] x) => (float[2,200] y)"
    tensor = numpy_helper.from_array(weight(rows), "w")
    if place == "subgraph":
        model = proto(f"""{head} <float limit = {{1000}}> {{
          m = ReduceMax <keepdims = 0> (x)
          c = Less (m, limit)
          y = If <then_branch = t () => (float[2,200] a) {{ a = MatMul (x, w) }},
                  else_branch = e () => (float[2,200] b) {{ p = MatMul (x, w)  b = Neg (p) }}> (c)
        }}""")
        for branch in model.graph.node[-1].attribute:
            branch.g.initializer.append(tensor)
    elif place == "constant":
        model = proto(head + " { w = Constant <value = float {0}> ()  y = MatMul (x, w) }")
        model.graph.node[0].attribute[0].t.CopyFrom(tensor)
    else:
        model = proto(head + " { y = MatMul (x, w) }")
        model.graph.initializer.append(tensor)
    return model


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    if hasattr(data, "SerializeToString"):
        data = data.SerializeToString()
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def save_external(model, path, location="w.data"):
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, convert_attribute=True)
    return path


def pack(path, files):
    """An archive of bytes by name. A str stands for a symbolic link that leads there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if isinstance(data, str) else 0o100644) << 16
                archive.writestr(member, data)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname = tarfile.SYMTYPE, data
                archive.addfile(member)
            else:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


def plan(folder, *sources):
    """The cases by model, and the warnings, of a run that starts in `folder`."""
    sources = sources or ["zoo"]
    catalog = Catalog(folder / ".scratch")
    zoo = catalog.find(sources, label_sources(sources, folder, folder), folder)
    planned = catalog.plan(zoo, [], [], {})
    return {model.file.label: cases for model, cases in planned}, catalog.warnings


def found(folder, *sources):
    """The first case of each model."""
    return {label: cases[0] for label, cases in plan(folder, *sources)[0].items()}


def collect(project, *args):
    """In this process, which is ten times as quick as a new one."""
    return project.pytester.runpytest_inprocess("--collect-only", "-q", *args)


def ids(project, *args):
    result = collect(project, *args)
    assert result.ret == 0, result.errlines
    return [line for line in result.outlines if "::" in line]


def refusal(project, *args):
    result = collect(project, *args)
    assert result.ret == 4, result.outlines
    return result.stderr.str().strip()
