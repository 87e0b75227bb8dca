"""Failures that are not an operator's, or not TVM's at all."""

from dataclasses import replace

import numpy as np

from pytest_tvm.core.errors import full_disk, is_disk_full
from pytest_tvm.core.finding import LOCAL_FUNCTION, Finding
from pytest_tvm.core.jobs import MissingCpuFeatures, Vary
from pytest_tvm.core.result import Status
from pytest_tvm.core.text import shorten
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.core.verdict import Verdict
from pytest_tvm.isolation.checker import Checker
from pytest_tvm.models.graph import all_nodes, function_of, label_of
from pytest_tvm.models.loading import parse_text
from pytest_tvm.models.validity import later_opset_values
from pytest_tvm.zoo.settings import parse_target

#: Two, so that a pipeline that breaks one operator is not taken for one that breaks all.
_TRIVIAL_OPS = ("Neg", "Cos")
_FAILS_TO_BUILD_OR_RUN = (Status.COMPILE_ERROR, Status.RUNTIME_ERROR, Status.CRASH)


class Blame:
    """Looks at a fault's circumstances before it is charged to a part of the model."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._trivial: dict[tuple[Toolchain, str], Finding | None] = {}

    def reviewed(self, verdict: Verdict) -> Verdict:
        finding = verdict.finding
        if finding is None or finding.cause:
            return verdict
        if is_disk_full(finding.message + finding.log):
            raise full_disk()
        for node, flaw in later_opset_values(finding.model):
            if finding.status is not Status.UNSUPPORTED and finding.culprit.op in (
                None,
                node.op_type,
            ):
                message = f"{flaw}. TVM need not know it there: export the model at a later opset."
                return Verdict(Status.INVALID_MODEL, message, shapes=verdict.shapes)
        if finding.message.startswith("SIGILL") and (
            missing := self._checker.worker.run(MissingCpuFeatures(finding))
        ):
            message = f"this CPU lacks instructions that the target uses: {', '.join(missing[:6])}"
            return Verdict(Status.SKIPPED, message)
        toolchain = finding.trial.toolchain
        is_suspect = finding.status in _FAILS_TO_BUILD_OR_RUN and not toolchain.steps.tunes
        if is_suspect and all(
            _is_alike(finding, self._trivial_fault(finding, toolchain, op)) for op in _TRIVIAL_OPS
        ):
            return self._blame_toolchain(verdict, finding)
        return verdict.charging(with_local_functions_named(finding))

    def _blame_toolchain(self, verdict: Verdict, finding: Finding) -> Verdict:
        toolchain = finding.trial.toolchain

        def fails(other: Toolchain) -> bool:
            return bool(self._trivial_fault(finding, other, _TRIVIAL_OPS[0]))

        # An llvm target needs nothing outside TVM. Another may need a compiler, or be refused.
        target = parse_target(toolchain.target)
        is_llvm = (target if isinstance(target, str) else target.get("kind")) == "llvm"
        is_users = toolchain.is_users and not fails(replace(toolchain, pipeline="default"))
        if not (is_llvm or is_users or fails(replace(toolchain, target="llvm"))):
            trivial = self._trivial_fault(finding, toolchain, _TRIVIAL_OPS[0]) or finding
            message = (
                f"the toolchain (target {toolchain.target}, pipeline {toolchain.pipeline}) fails "
                f"even on a trivial model, which passes on llvm: {trivial.message}"
            )
            return Verdict(Status.SKIPPED, message, log=trivial.log)
        note = (
            "even a trivial model fails in this way, so the toolchain is at fault and no operator"
        )
        return verdict.charging(replace(finding.noting(note), subject="Even a trivial model"))

    def _trivial_fault(self, finding: Finding, toolchain: Toolchain, op: str) -> Finding | None:
        if (toolchain, op) not in self._trivial:
            header = '<ir_version: 8, opset_import: ["" : 17]>'
            model = parse_text(f"{header} g (float[4] x) => (float[4] y) {{ y = {op} (x) }}")
            like = replace(
                finding.trial,
                toolchain=toolchain,
                shape_mode="static",
                tolerance=None,
                output_tolerances={},
            )
            folder, feed = self._checker.worker.scratch / "trivial", {"x": np.arange(4, dtype="f")}
            trial = self._checker.make(Vary(like, folder, model, feed))
            self._trivial[toolchain, op] = self._checker.probe(trial, like=finding.status).finding
        return self._trivial[toolchain, op]


def _is_alike(finding: Finding, trivial: Finding | None) -> bool:
    """A crash may name another kernel, and an error another Relax operator."""
    if trivial is None or trivial.status is not finding.status:
        return False
    if finding.status is Status.CRASH and finding.position.stage == "run":
        return trivial.message.split()[:3] == finding.message.split()[:3]
    return trivial.symptom.detail == finding.symptom.detail


def with_local_functions_named(finding: Finding) -> Finding:
    """TVM takes a call to one for an operator of that name, whether it has one or not."""
    model, culprit = finding.model, finding.culprit
    calls = [node for node in all_nodes(model.graph) if function_of(model, node)]
    if not any((node.op_type, label_of(node)) == (culprit.op, culprit.node) for node in calls):
        return finding
    names = ", ".join(list(dict.fromkeys(node.op_type for node in calls))[:5])
    message = f"TVM does not inline the model's local functions ({shorten(names, 200)})"
    if finding.status is not Status.UNSUPPORTED or finding.unsupported_ops:
        message += f": {finding.message}"
    return replace(finding, message=message, subject=LOCAL_FUNCTION)
