"""The passes of `relax.transform` that should keep a model's results, and why the rest are not."""

import enum
from dataclasses import dataclass

from pytest_tvm.core.stock.chains import (
    ANY,
    ARITHMETIC,
    BIAS,
    BIASED_CONV,
    CONV,
    DENSE,
    JOIN,
    LAST,
    LAST_BUT_ONE,
    MATMUL,
    MATMUL_BY_IT,
    PARALLEL_DENSE,
    RESHAPE,
    START,
    TRANSPOSE,
    VIEW,
    Chain,
    Link,
    Operands,
    Repeat,
)

#: The plugin adds it to every pipeline, as TVM's ONNX tutorial and tests do.
ADDED_PASS = "DecomposeOpsForInference"


class Phase(enum.IntEnum):
    """Where a pass stands in a drawn list. Each phase leaves less for those before it to see."""

    OPERATORS = enum.auto()
    SINGLE_KERNELS = enum.auto()
    PATTERNS = enum.auto()
    IN_PLACE = enum.auto()
    LEGALIZING = enum.auto()
    KERNELS = enum.auto()
    GROUPING = enum.auto()
    FUNCTIONS = enum.auto()
    FUSING = enum.auto()
    VIEWS = enum.auto()
    LEAVING_DATAFLOW = enum.auto()
    END = enum.auto()


class Rounding(enum.IntEnum):
    """What a pass may do to the digits of a result."""

    KEPT = enum.auto()
    #: It sums in another order, or approximates a function.
    LAST_DIGITS = enum.auto()
    FLOAT16 = enum.auto()


class Proviso(enum.StrEnum):
    """What ONNX allows, and a law of matrices does not hold for. It ends a cause's id."""

    BROADCASTING = "with-broadcasting"
    VECTOR = "with-a-vector"


@dataclass(frozen=True)
class StockPass:
    """One row of the table."""

    #: Without any, a model from ONNX gives it nothing to do. It is then run only by name.
    chains: tuple[Chain, ...] = ()
    #: As Python.
    arguments: str = ""
    #: What must run before it. A list that lacks one of these gets it.
    needs: tuple[str, ...] = ()
    #: What gives it work, and so is drawn with it.
    follows: tuple[str, ...] = ()
    phases: tuple[Phase, ...] = (Phase.OPERATORS,)
    rounding: Rounding = Rounding.KEPT
    #: Whether its documentation assumes that the model computes in float32 alone.
    needs_float32: bool = False
    #: Whether it has code for each operator, so that each has bugs of its own.
    is_per_operator: bool = False
    #: Where the law that it applies ends. To miss one is one bug, whatever comes of that.
    provisos: tuple[Proviso, ...] = ()
    #: Whether kernels then overwrite their inputs, which only the next run may show.
    writes_in_place: bool = False


_ANY_TIME = (Phase.OPERATORS, Phase.KERNELS, Phase.FUNCTIONS)
_NETWORKS: tuple[Chain, ...] = ((ANY, ANY, ANY),)
_RELU = Link("Relu")
_MATRICES = Link("MatMul", ranks=(2, 2))
_KEEP_THE_LAYOUT = (
    "Add Sub Mul Div Pow Max Min Less Equal Where PRelu",
    "Relu LeakyRelu Sigmoid Tanh Erf Gelu Softplus Clip Cast Dropout Softmax LogSoftmax CumSum",
    "BatchNormalization LayerNormalization InstanceNormalization GroupNormalization",
    "MaxPool AveragePool GlobalAveragePool GlobalMaxPool Conv ConvTranspose Resize Pad",
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ArgMax",
    "Transpose Concat Split Slice Squeeze Unsqueeze Tile",
    "Gather GatherElements ScatterElements ScatterND Trilu",
)
#: As TVM's backends have it, what a match holds inside must not be used outside. And FuseTIR
#: refuses a function that has constants bound.
_PATTERNS = """[
    (
        f"{op}_{bias}_{end}",
        relax.dpl.make_fused_bias_activation_pattern(f"relax.{op}", bias, end),
        {},
        lambda match: not relax.backend.utils.has_leaking_intermediate_variables(match),
    )
    for op in ("matmul", "nn.conv2d")
    for bias, end in ((False, "relax.nn.relu"), (True, "relax.nn.relu"), (True, None))
], bind_constants=False"""

STOCK_PASSES = {
    "AdjustMatmulOrder": StockPass(
        (
            (MATMUL, MATMUL),
            (MATMUL, MATMUL_BY_IT),
            (_MATRICES, _MATRICES),
            (_MATRICES, MATMUL_BY_IT),
            (_MATRICES, TRANSPOSE, _MATRICES),
            (_MATRICES, TRANSPOSE, MATMUL_BY_IT),
            (MATMUL, TRANSPOSE, MATMUL),
        ),
        provisos=(Proviso.VECTOR,),
        rounding=Rounding.LAST_DIGITS,
    ),
    "CombineParallelMatmul": StockPass(
        (
            (DENSE, PARALLEL_DENSE),
            (Link("MatMul", operands=Operands.FED), Repeat.SIBLING, Repeat.SIBLING),
            (DENSE, BIAS, PARALLEL_DENSE, BIAS),
            (DENSE, BIAS, _RELU, PARALLEL_DENSE, BIAS, Link("Relu Gelu")),
            (DENSE, Link("Relu Gelu"), PARALLEL_DENSE, _RELU, PARALLEL_DENSE, _RELU),
        ),
        provisos=(Proviso.BROADCASTING, Proviso.VECTOR),
    ),
    "ExpandMatmulOfSum": StockPass(
        (
            (Link("Add"), MATMUL_BY_IT),
            (Link("Add", ranks=(2, 2)), MATMUL_BY_IT),
            (Link("Add"), TRANSPOSE, MATMUL_BY_IT),
        ),
        provisos=(Proviso.BROADCASTING,),
        rounding=Rounding.LAST_DIGITS,
    ),
    "ReorderPermuteDimsAfterConcat": StockPass(
        (
            (TRANSPOSE, Repeat.TWIN, Link("Concat", LAST_BUT_ONE, LAST, ranks=(2, 2))),
            (TRANSPOSE, Repeat.TWIN, Link("Concat", LAST_BUT_ONE, LAST, ranks=(3, 3))),
            (TRANSPOSE, Repeat.SIBLING, Link("Concat", LAST_BUT_ONE, LAST)),
            (TRANSPOSE, Repeat.TWIN, Link("Concat", LAST_BUT_ONE, LAST)),
        )
    ),
    "ReorderTakeAfterMatmul": StockPass(
        (
            (Link("Gather", ranks=(2, 1), attributes={"axis": 1}), MATMUL_BY_IT),
            (Link("Gather", ranks=(3, 1), attributes={"axis": 0}), MATMUL_BY_IT),
            (Link("Gather"), MATMUL_BY_IT),
        )
    ),
    "RemoveRedundantReshape": StockPass(((RESHAPE, RESHAPE), (VIEW, RESHAPE, VIEW))),
    "ConvertLayout": StockPass(
        (
            *((CONV, Link(operators)) for operators in _KEEP_THE_LAYOUT),
            *((BIASED_CONV, Link(operators), ANY) for operators in _KEEP_THE_LAYOUT),
            (CONV, Repeat.TWIN, JOIN),
        ),
        '{"relax.nn.conv2d": ["NHWC", "OHWI"]}',
        is_per_operator=True,
    ),
    "FoldBatchnormToConv2D": StockPass(
        (
            (
                Link("Conv", ranks=(4, 4), operands=Operands.CONSTANT),
                Link("BatchNormalization", operands=Operands.CONSTANT),
            ),
        ),
        rounding=Rounding.LAST_DIGITS,
    ),
    "ToMixedPrecision": StockPass(
        ((Link("MatMul Gemm"), ANY), (Link("Conv"), ANY), (Link("MatMul Conv"), ANY, ANY)),
        rounding=Rounding.FLOAT16,
        needs_float32=True,
    ),
    ADDED_PASS: StockPass(
        ((Link("BatchNormalization"),),), rounding=Rounding.LAST_DIGITS, is_per_operator=True
    ),
    "EliminateCommonSubexpr": StockPass(
        ((ANY, Repeat.COPY, JOIN), (ANY, Repeat.SIBLING), (ANY, Repeat.COPY, Repeat.TWIN)),
        phases=_ANY_TIME,
    ),
    "FoldConstant": StockPass(
        ((Link(main=None, operands=Operands.ALL_CONSTANT), ANY),), phases=_ANY_TIME
    ),
    "CanonicalizeBindings": StockPass(((ANY, Link("Identity Split"), ANY),), phases=_ANY_TIME),
    "DeadCodeElimination": StockPass(
        ((RESHAPE, RESHAPE),), follows=("RemoveRedundantReshape",), phases=_ANY_TIME[1:]
    ),
    "TopologicalSort": StockPass(((ANY, Link(main=START), Link(main=1), ANY),)),
    "FastMathTransform": StockPass(
        ((Link("Exp Erf Tanh"),), (Link("Softmax"),)),
        phases=(Phase.SINGLE_KERNELS,),
        rounding=Rounding.LAST_DIGITS,
        is_per_operator=True,
    ),
    "FuseTransposeMatmul": StockPass(
        (
            (Link("Transpose", ranks=(2,), attributes={"perm": [1, 0]}), MATMUL_BY_IT),
            (Link("Transpose", ranks=(3,), attributes={"perm": [0, 2, 1]}), MATMUL_BY_IT),
            (TRANSPOSE, Link("MatMul", START, LAST)),
            (TRANSPOSE, MATMUL_BY_IT),
        ),
        phases=(Phase.PATTERNS,),
    ),
    "FuseOpsByPattern": StockPass(
        ((MATMUL, Link("Add Relu"), Link("Relu Add")), (Link("Conv"), _RELU, Link(main=1))),
        _PATTERNS,
        phases=(Phase.PATTERNS,),
    ),
    "DataflowUseInplaceCalls": StockPass(
        (
            (ANY, ARITHMETIC, ARITHMETIC),
            (ANY, VIEW, ARITHMETIC, Link(main=1)),
            (Link("Reshape Split Identity"), ARITHMETIC, Link(main=START)),
        ),
        phases=(Phase.IN_PLACE,),
        writes_in_place=True,
    ),
    "LegalizeOps": StockPass(_NETWORKS, phases=(Phase.LEGALIZING,), is_per_operator=True),
    "AnnotateTIROpPattern": StockPass(_NETWORKS, needs=("LegalizeOps",), phases=(Phase.KERNELS,)),
    "FuseOps": StockPass(
        ((ANY, ARITHMETIC, Repeat.SIBLING, JOIN),),
        needs=("AnnotateTIROpPattern",),
        phases=(Phase.GROUPING,),
    ),
    "InlinePrivateFunctions": StockPass(
        ((ANY, ARITHMETIC, _RELU),), follows=("FuseOps",), phases=(Phase.FUNCTIONS,)
    ),
    "ExpandTupleArguments": StockPass(
        ((Link("Split"), Link("Concat"), _RELU),), follows=("FuseOps",), phases=(Phase.FUNCTIONS,)
    ),
    "RemoveUnusedOutputs": StockPass(phases=(Phase.FUNCTIONS,)),
    "RemoveUnusedParameters": StockPass(phases=(Phase.FUNCTIONS,)),
    "FuseTIR": StockPass(
        ((ANY, ARITHMETIC, ANY), (ANY, VIEW, Repeat.SIBLING, JOIN)),
        needs=("FuseOps",),
        phases=(Phase.FUSING,),
    ),
    "RewriteDataflowReshape": StockPass(
        ((ANY, Link("Reshape Flatten Squeeze Transpose Slice Expand Gather Tile"), ANY),),
        needs=("LegalizeOps",),
        phases=(Phase.VIEWS,),
    ),
    "ToNonDataflow": StockPass(_NETWORKS, phases=(Phase.LEAVING_DATAFLOW,)),
    "ConvertToDataflow": StockPass(_NETWORKS, follows=("ToNonDataflow",), phases=(Phase.END,)),
    "LambdaLift": StockPass(),
    "Normalize": StockPass(),
    "NormalizeGlobalVar": StockPass(),
    "OptimizeLayoutTransform": StockPass(),
    "RealizeVDevice": StockPass(),
    "SpecializePrimFuncBasedOnCallSite": StockPass(needs=("LegalizeOps",), phases=(Phase.END,)),
}

#: The other capitalized names in `relax.transform`. Each reason completes "It …".
LEFT_OUT = {
    name: reason
    for reason, names in {
        "is a step of lowering that tvm.compile takes in every case": (
            "AttachGlobalSymbol CallTIRRewrite ComputePrimValue KillAfterLastUse LowerAllocTensor "
            "LowerRuntimeBuiltin RemovePurityChecking RewriteCUDAGraph StaticPlanBlockMemory "
            "VMBuiltinLower VMShapeLower"
        ),
        "changes what the model computes, takes or returns": (
            "BindParams BindSymbolicVars BundleModelParams DecomposeOpsForTraining Gradient "
            "LazyGetInput LazySetOutput LazyTransformParams LiftTransformParams "
            "UpdateParamStructInfo UpdateParamType"
        ),
        "needs kernels, a library or devices that only you can give it": (
            "AllocateWorkspace AlterOpImpl AttachExternModules IPCAllReduceRewrite "
            "LowerGPUIPCAllocStorage MergeCompositeFunctions RunCodegen SplitCallTIRByPattern "
            "UpdateVDevice"
        ),
        "belongs to tuning, which is the pipeline tuned": (
            "AttachAttrLayoutFreeBuffers MetaScheduleApplyDatabase MetaScheduleTuneIRMod "
            "MetaScheduleTuneTIR SplitLayoutRewritePreproc"
        ),
        "is no pass": "DataflowBlockPass FunctionPass FusionPattern PatternCheckContext",
    }.items()
    for name in names.split()
}
