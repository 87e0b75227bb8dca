"""Failures that are not an operator's, or not TVM's at all."""

import contextlib
import re
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from pytest_tvm.core.device import SERVER_DIED, DeviceError
from pytest_tvm.core.errors import full_disk, is_disk_full
from pytest_tvm.core.finding import Finding, OnHost, Part
from pytest_tvm.core.jobs import MissingCpuFeatures, Vary
from pytest_tvm.core.result import Status
from pytest_tvm.core.stock.table import STOCK_PASSES
from pytest_tvm.core.symptom import CODEGEN
from pytest_tvm.core.text import shorten
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import NoVerdictError, Verdict
from pytest_tvm.judging.runs import Runs
from pytest_tvm.models.graph import all_nodes, all_tensors, function_of, label_of
from pytest_tvm.models.inference import infer
from pytest_tvm.models.validity import later_opset_values
from pytest_tvm.zoo.targets import is_plain_cpu, kind_of

#: Two, so that a pipeline that breaks one operator is not taken for one that breaks all.
_TRIVIAL_OPS = ("Neg", "Cos")
_FAILS_TO_BUILD_OR_RUN = (Status.COMPILE_ERROR, Status.RUNTIME_ERROR, Status.CRASH)
#: What a runtime says of a device without room, or of a GPU that cannot be used now.
_DEVICE_TROUBLE = re.compile(
    r"bad_alloc|out.of.(memory|resources)|CL_MEM_OBJECT_ALLOCATION_FAILURE|busy or unavailable|"
    r"no CUDA-capable device|CUDA_ERROR_NO_DEVICE|driver version is insufficient|uncorrectable ECC",
    re.IGNORECASE,
)


class Acquittals:
    """Looks at a fault's circumstances before it is charged to a part of the model."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._trivial: dict[tuple[Toolchain, str, int], Finding | None] = {}

    def reviewed(self, verdict: Verdict) -> Verdict:
        finding = verdict.finding
        if finding is None or finding.is_objection:
            return verdict
        if is_disk_full(finding.message + finding.log):
            raise full_disk()
        if _may_be_the_link(finding):
            verdict = self._repeated(verdict, finding)
            if (finding := verdict.finding) is None:
                return verdict
        for node, flaw in later_opset_values(finding.model):
            if finding.status is not Status.UNSUPPORTED and finding.seen_in.op in (
                None,
                node.op_type,
            ):
                message = f"{flaw}. TVM need not know it there: export the model at a later opset."
                return Verdict(Status.INVALID_MODEL, message, shapes=verdict.shapes)
        if misuse := _against_a_passes_terms(finding):
            return replace(verdict.decided(Status.SKIPPED), message=misuse)
        if finding.symptom.signal == "SIGILL" and (
            missing := self._runs.pool.run(MissingCpuFeatures(finding)).answer()
        ):
            message = f"this CPU lacks instructions that the target uses: {', '.join(missing[:6])}"
            return Verdict(Status.SKIPPED, message)
        toolchain = finding.trial.toolchain
        is_suspect = finding.status in _FAILS_TO_BUILD_OR_RUN and not toolchain.is_slow_to_repeat
        is_suspect = is_suspect and finding.symptom.signal != SERVER_DIED
        if is_suspect and all(
            _is_alike(finding, self._trivial_fault(finding, toolchain, op)) for op in _TRIVIAL_OPS
        ):
            return self._charge_toolchain(verdict, finding)
        if lacking := self._lacking_type(finding):
            message = f"the target {toolchain.target} has no {lacking}, which this model uses"
            return Verdict(Status.SKIPPED, message, shapes=verdict.shapes, seconds=verdict.seconds)
        return verdict.charging(_with_local_functions_named(self._beside_the_host(finding)))

    def _on_host(self, finding: Finding) -> Verdict:
        return self._runs.probe(finding.trial.on_host, like=finding.status)

    def _repeated(self, verdict: Verdict, finding: Finding) -> Verdict:
        """A dropped link looks like a crash, and a stalled one like a hang.

        So the fault must show again, between two passes of a trivial model. Where the device does
        not come back, it must show on the host. Raises DeviceError if neither can be had.
        """
        trial, device = finding.trial, finding.trial.toolchain.device
        try:
            self._pass_trivial(finding)
            again = self._runs.probe(trial)
            if again.finding:
                self._pass_trivial(finding)
        except DeviceError as error:
            if self._on_host(finding).status is finding.status:
                return verdict
            raise DeviceError(
                f"{error}\nThe device {device} was lost while it ran {trial.label}, which does not "
                "fail like that on this machine. Its kernel or the link may be at fault: run it "
                "again, on a server that restarts."
            ) from None
        note = f"the device first gave {finding.status}, and that did not show again"
        if again.status is finding.status:
            return again
        if again.finding and _may_be_the_link(again.finding):
            raise DeviceError(
                f"The link to the device {device} drops or stalls: {trial.label} gave "
                f"{finding.status} there, then {again.status}. Check the connection, and run again."
            )
        return again.noting(note)

    def _pass_trivial(self, finding: Finding) -> None:
        toolchain = replace(finding.trial.toolchain, pipeline="default")
        if fault := self._trivial_probe(finding, toolchain, _TRIVIAL_OPS[0], TensorProto.FLOAT):
            raise DeviceError(
                f"The link to the device {toolchain.device} drops or stalls: even a trivial model "
                f"gives {fault.status} there. Check the connection, and run again."
            )

    def _beside_the_host(self, finding: Finding) -> Finding:
        """The import knows nothing of targets, so only a later fault can be a device's own."""
        toolchain = finding.trial.toolchain
        is_elsewhere = toolchain.place.is_remote or not is_plain_cpu(toolchain)
        if finding.position.stage == "import" or toolchain.is_slow_to_repeat or not is_elsewhere:
            return finding
        host = self._on_host(finding)
        if not (host.finding and host.status is finding.status):
            trouble = _DEVICE_TROUBLE.search(finding.message + finding.log)
            if trouble and finding.position.stage == "run":
                raise DeviceError(
                    f"The device {toolchain.device} is full, busy or broken ({trouble[0]}), at "
                    f"{finding.trial.label}. Free it, or skip that model in tvm-zoo.toml."
                )
        symptom = host.finding.symptom if host.finding else None
        return replace(finding, on_host=OnHost(host.status, symptom))

    def _lacking_type(self, finding: Finding) -> str | None:
        """One of the model's types in which the code generator refuses even a plain copy."""
        toolchain = finding.trial.toolchain
        in_codegen = finding.seen_in.pass_name == CODEGEN and not is_plain_cpu(toolchain)
        if finding.status is not Status.COMPILE_ERROR or not in_codegen:
            return None
        elements = {each.element for each in infer(finding.model, {}).values()}
        elements |= {tensor.data_type for tensor in all_tensors(finding.model)}
        for element in sorted(elements - {TensorProto.UNDEFINED, TensorProto.FLOAT}):
            with contextlib.suppress(NoVerdictError):
                if _is_alike(finding, self._trivial_fault(finding, toolchain, "Concat", element)):
                    return str(helper.tensor_dtype_to_np_dtype(element))
        return None

    def _charge_toolchain(self, verdict: Verdict, finding: Finding) -> Verdict:
        toolchain = finding.trial.toolchain

        def fails(other: Toolchain) -> bool:
            return bool(self._trivial_fault(finding, other, _TRIVIAL_OPS[0]))

        # An llvm target needs nothing outside TVM. Another may need a compiler, or be refused.
        is_llvm = kind_of(toolchain) == "llvm"
        is_users = toolchain.is_users and not fails(replace(toolchain, pipeline="default"))
        if not (is_llvm or is_users or fails(toolchain.on_host)):
            trivial = self._trivial_fault(finding, toolchain, _TRIVIAL_OPS[0]) or finding
            message = (
                f"the toolchain (target {toolchain.target}, pipeline {toolchain.pipeline}) fails "
                f"even on a trivial model, which passes on llvm: {trivial.message}"
            )
            return Verdict(Status.SKIPPED, message, log=trivial.log)
        note = (
            "even a trivial model fails in this way, so the toolchain is at fault and no operator"
        )
        return verdict.charging(replace(finding.noting(note), part=Part.TOOLCHAIN))

    def _trivial_fault(
        self, finding: Finding, toolchain: Toolchain, op: str, element: int = TensorProto.FLOAT
    ) -> Finding | None:
        key = toolchain, op, element
        if key not in self._trivial:
            self._trivial[key] = self._trivial_probe(finding, toolchain, op, element)
        return self._trivial[key]

    def _trivial_probe(
        self, finding: Finding, toolchain: Toolchain, op: str, element: int
    ) -> Finding | None:
        is_pair = op == "Concat"
        node = helper.make_node(op, ["x"] * (1 + is_pair), ["y"], axis=0 if is_pair else None)
        x = helper.make_tensor_value_info("x", element, [4])
        y = helper.make_tensor_value_info("y", element, [8 if is_pair else 4])
        model = helper.make_model(
            helper.make_graph([node], "g", [x], [y]),
            ir_version=8,
            opset_imports=[helper.make_opsetid("", 17)],
        )
        like = replace(
            finding.trial,
            toolchain=toolchain,
            shape_mode="static",
            tolerance=None,
            output_tolerances={},
        )
        feed = {"x": np.arange(4).astype(helper.tensor_dtype_to_np_dtype(element))}
        folder = self._runs.pool.scratch / "trivial"
        trial = self._runs.make(Vary(like, folder, model, feed))
        return self._runs.probe(trial, like=finding.status).finding


def _against_a_passes_terms(finding: Finding) -> str | None:
    """Why a stock pass that the fault needs is not meant for this model, if it is not."""
    strict = [name for name in finding.trial.toolchain.passes if STOCK_PASSES[name].needs_float32]
    if not strict:
        return None
    model = finding.model
    elements = {name: each.element for name, each in infer(model, {}).items()}
    # Indices and masks are no computation, but a product of integers is.
    products = (n.output[0] for n in all_nodes(model.graph) if n.op_type in ("MatMul", "Gemm"))
    used = {*elements.values(), *(tensor.data_type for tensor in all_tensors(model))}
    others = used & {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}
    others |= {elements.get(name) or TensorProto.FLOAT for name in products} - {TensorProto.FLOAT}
    if not others:
        return None
    dtype = helper.tensor_dtype_to_np_dtype(min(others))
    return f"{strict[0]} is meant for models in float32, and this one computes in {dtype}"


def _may_be_the_link(finding: Finding) -> bool:
    is_remote = bool(finding.trial.toolchain.place.host) and finding.position.stage == "run"
    return is_remote and finding.status is not Status.MISMATCH


def _is_alike(finding: Finding, trivial: Finding | None) -> bool:
    """A crash may name another kernel, and an error another Relax operator."""
    if trivial is None or trivial.status is not finding.status:
        return False
    if finding.status is Status.CRASH and finding.position.stage == "run":
        return (trivial.position.stage, trivial.symptom.signal) == ("run", finding.symptom.signal)
    theirs, ours = trivial.symptom, finding.symptom
    if theirs.raised and ours.raised:
        return replace(theirs.raised, site=ours.raised.site) == ours.raised
    return theirs.how == ours.how


def _with_local_functions_named(finding: Finding) -> Finding:
    """TVM takes a call to one for an operator of that name, whether it has one or not."""
    model, culprit = finding.model, finding.seen_in
    calls = [node for node in all_nodes(model.graph) if function_of(model, node)]
    if not any((node.op_type, label_of(node)) == (culprit.op, culprit.node) for node in calls):
        return finding
    names = ", ".join(list(dict.fromkeys(node.op_type for node in calls))[:5])
    message = f"TVM does not inline the model's local functions ({shorten(names, 200)})"
    if finding.status is not Status.UNSUPPORTED or finding.unsupported_ops:
        message += f": {finding.message}"
    return replace(finding, message=message, part=Part.LOCAL_FUNCTION)
