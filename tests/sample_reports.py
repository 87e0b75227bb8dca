"""Made-up reports and reproducer folders, for the tests of everything that renders them."""

import msgspec

from pytest_tvm.core.latency import KernelShare, Latency
from pytest_tvm.core.result import (
    Culprit,
    Difference,
    Fault,
    OtherBuild,
    Reduction,
    Remedy,
    Report,
    Result,
    Run,
    Status,
    WrongValue,
)
from pytest_tvm.report.against import held_to_other_build
from pytest_tvm.reproducer.record import FILE_NAME, GraphNode, GraphOutline, Original, Record

ENVIRONMENT = {"tvm": "0.27.0", "onnx": "1.20.0", "onnxruntime": "1.24.1", "python": "3.12.3"}
REPRODUCER = "repro/resize-mismatch-3fa2"
HOSTILE = (
    "</script></template></pre><img src=x onerror=alert(1)>\"'`` | {{7*7}}"
    "\n\n# heading [link](x) \x00\x1b[31m\u202e\udc80"
)

RESIZE_GRAPH = GraphOutline(
    inputs={"image": "float32[2,4,16,16]"},
    constants={"scales": "float32[4]"},
    outputs={"mask": "float32[2,4,32,32]"},
    nodes=[
        GraphNode("Relu", "/up1/Relu", ["image"], ["positive"]),
        GraphNode("Add", "/up1/Add", ["positive", "image"], ["sum"]),
        GraphNode("Resize", "/up1/Resize", ["sum", "", "scales"], ["mask"], culprit=True),
    ],
)


def case(model="zoo/a.onnx", status="passed", *, opset=17, dims="", shape_mode="static", **fields):
    variant = "-".join(filter(None, [f"opset{opset}", dims, shape_mode]))
    id_ = fields.pop("id", f"{model}::{variant}")
    defaults = {"tvm": ENVIRONMENT["tvm"], "rerun": f'pytest --tvm-models=zoo "{id_}"'}
    return Result(
        id=id_,
        model=model,
        opset=opset,
        shape_mode=shape_mode,
        status=Status(status),
        **defaults | fields,
    )


def report(*cases, complete=True, **fields):
    defaults = {
        "environment": ENVIRONMENT,
        "runs": [Run(environment=ENVIRONMENT, complete=complete)],
    }
    return Report(cases=list(cases), **defaults | fields)


def latency(tvm_ms=10.0, onnxruntime_ms=1.0, kernels=(("conv2d", 0.7), ("matmul", 0.3)), **fields):
    defaults = {"threads": 1, "cpu": "Z80", "onnxruntime": "1.24.1", "workload": "0123abcd"}
    return Latency(
        tvm_ms=tvm_ms,
        onnxruntime_ms=onnxruntime_ms,
        ratio=tvm_ms / onnxruntime_ms,
        slowest=[KernelShare(*each) for each in kernels],
        **defaults | fields,
    )


def timed(model, pipeline, *times, status="passed", opset=17, **fields):
    id_ = f"{model}::opset{opset}-static-{pipeline}"
    fields = {"latency": latency(*times)} | fields
    return case(model, status, id=id_, opset=opset, pipeline=pipeline, **fields)


def mismatch(model="zoo/unet.onnx", **fields):
    summary = "1,031 of 8,192 values differ, error 0.21 (allowed 3e-05)"
    difference = Difference(
        output="mask",
        kind="values",
        summary=summary,
        wrong=1031,
        total=8192,
        error=0.21,
        allowed=3e-05,
        worst=[
            WrongValue([1, 2, 0, 31], "0.8127", "0.6011"),
            WrongValue([0, 3, 31, 0], "-0.4410", "-0.2532"),
        ],
        spread=[0.55, 0.06, 0, 0, 0, 0, 0.06, 0.33] * 8,
    )
    defaults = {
        "message": f'mismatch in output "mask": {summary}',
        "notes": ["onnx.reference agrees with onnxruntime"],
        "cause": "mismatch:Resize",
        "culprit": Culprit("Resize", "/up1/Resize"),
        "reproducer": REPRODUCER,
        "shapes": {"image": [2, 3, 32, 32]},
        "seconds": {"import": 0.1, "compile": 1.2, "run": 0.3, "total": 1.9},
        "differences": [difference],
        "log": "warning: antialias is ignored",
        "reduction": Reduction(312, 3, "verified"),
        "remedies": [
            Remedy("opset 18", helps=False),
            Remedy("onnxslim", helps=True, lines="model = onnxslim.slim(model)"),
        ],
    }
    return case(model, "mismatch", **defaults | fields)


def unsupported(model, *ops, **fields):
    return case(
        model,
        "unsupported",
        message=f"TVM has no converter for {', '.join(ops)}",
        cause=f"unsupported:{ops[0]}",
        culprit=Culprit(ops[0]),
        unsupported_ops=list(ops),
        **fields,
    )


def write_reproducer(results, name=REPRODUCER, graph=RESIZE_GRAPH, message="96 values differ"):
    folder = results / name
    (folder / "ir").mkdir(parents=True)
    record = Record(
        cause="mismatch:Resize",
        status=Status.MISMATCH,
        message=message,
        environment=ENVIRONMENT,
        original=Original("zoo/unet.onnx", "0" * 64),
        reduction=Reduction(312, 3, "verified"),
        graph=graph,
    )
    (folder / FILE_NAME).write_bytes(msgspec.json.encode(record))
    (folder / "repro.py").write_text("raise SystemExit(1)\n")
    (folder / "ISSUE.md").write_text("# Resize gives wrong values\n")
    for stage in ("imported", "before-LegalizeOps", "after-LegalizeOps", "lowered"):
        (folder / "ir" / f"{stage}.py").write_text(f"@I.ir_module\nclass Module:  # {stage}\n")
    return folder


def nightly(results):
    """A run with one of every kind of news."""
    write_reproducer(results)
    upgraded = ["was passed", "tvm went from 0.26.0 to 0.27.0"]
    cases = [
        case(f"zoo/{name}.onnx", opset=opset, dims=f"N={size}", shape_mode=mode, cached=cached)
        for name, native, cached in [("resnet", 12, False), ("vit", 14, True)]
        for opset in (native, 17)
        for mode in ("static", "dynamic")
        for size in (1, 4)
    ]
    return report(
        *cases,
        mismatch(dims="N=1", baseline="new", moved=upgraded),
        mismatch(dims="N=2", baseline="new", moved=upgraded),
        case(
            "zoo/bert.onnx",
            "compile-error",
            shape_mode="dynamic",
            message="InternalError: cannot prove that N * 12 equals 12",
            cause="compile-error:Reshape",
            culprit=Culprit("Reshape", "/attention/Reshape", "LegalizeOps"),
            baseline="changed",
            moved=["was mismatch", "this model file changed: its batch dim went from 1 to N"],
        ),
        case("zoo/bert.onnx", baseline="fixed", moved=["was crash"]),
        case("zoo/gpt.onnx", "no-reference", message="onnxruntime lacks Gelu", baseline="changed"),
        case("zoo/dropout.onnx", "inconclusive", message="the model draws random numbers"),
        case("zoo/mlp.onnx", notes=["the outputs are all zero"]),
        unsupported("zoo/yolo.onnx", "Loop", "RoiAlign", baseline="known"),
        unsupported("zoo/ssd.onnx", "Loop", opset=10, baseline="known"),
        gone=["zoo/removed.onnx::opset13-static"],
    )


def comparison():
    """A run with --tvm-against, in which a generated graph broke and a model was mended."""

    def beside(result, status, message="", op=None):
        there = OtherBuild(Status(status), message, op)
        return held_to_other_build(msgspec.structs.replace(result, other_build=there), None)

    known = [Fault(status=Status.UNSUPPORTED, baseline="known")]
    return report(
        beside(mismatch("generated::seed0-000001"), "passed"),
        beside(case("zoo/mended.onnx"), "import-error", "no shape", "Range"),
        beside(unsupported("zoo/both.onnx", "Loop", findings=known), "unsupported"),
        case("zoo/same.onnx", "unchanged"),
        runs=[Run(environment=ENVIRONMENT, against=ENVIRONMENT | {"tvm": "0.26.0"})],
    )


def hostile(results):
    """HOSTILE in every field that holds text."""
    text = HOSTILE
    storable = text.replace("\udc80", "")
    graph = GraphOutline(
        inputs={storable: storable},
        constants={},
        outputs={"y": storable},
        nodes=[GraphNode(storable, storable, [storable], ["y"], culprit=True)],
    )
    folder = write_reproducer(results, graph=graph, message=storable)
    (folder / "ir" / "imported.py").write_text(storable, encoding="utf-8")
    fields = {
        **dict.fromkeys(["shape_mode", "target", "pipeline", "message", "cause", "log"], text),
        **{name: [text] for name in ["notes", "moved", "unsupported_ops"]},
        "tvm": text,
        "shapes": {text: [1]},
        "seconds": {text: 1.0},
        "culprit": Culprit(text, text, text),
        "differences": [Difference(text, "values", text, worst=[WrongValue([0], text, text)])],
        "remedies": [Remedy(text, True, text), Remedy(text, False)],
    }
    return report(
        case(text, "unsupported", baseline="new", reproducer=REPRODUCER, **fields),
        case(text, "crash", dims="2" + text, baseline="changed", reproducer=text, **fields),
        case(text, "timeout", dims="3", baseline="known", **fields),
        case(),
        environment={text: text},
        gone=[text],
    )


def large(models=2500):
    """Four cases a model. One model in five fails, for one of 50 causes."""
    return report(
        *(
            mismatch(name, opset=opset, shape_mode=mode, cause=f"c{number % 250}", baseline="new")
            if number % 5 == 0
            else case(name, opset=opset, shape_mode=mode)
            for number in range(models)
            for name in [f"zoo/model{number:04}.onnx"]
            for opset in (7 + number % 12, 21)
            for mode in ("static", "dynamic")
        )
    )


def residual_graph(blocks):
    """Skip connections and weights, with the culprit in the last block."""
    nodes = []
    for n in range(blocks):
        nodes += [
            GraphNode("Conv", f"conv{n}", [f"x{n}", f"w{n}", f"b{n}"], [f"c{n}"], n == blocks - 1),
            GraphNode("Relu", "", [f"c{n}"], [f"r{n}"]),
            GraphNode("Add", f"add{n}", [f"r{n}", f"x{n}"], [f"x{n + 1}"]),
        ]
    return GraphOutline(
        inputs={"x0": "float32[1,8,4,4]"},
        constants={f"{kind}{n}": "float32[8]" for n in range(blocks) for kind in "wb"},
        outputs={f"x{blocks}": "float32[1,8,4,4]", "c0": "float32[1,8,4,4]"},
        nodes=nodes,
    )
