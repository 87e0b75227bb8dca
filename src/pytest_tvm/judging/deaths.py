"""What it means when a worker dies in the middle of a job."""

import re
from dataclasses import replace

from pytest_tvm.core.case import Limits
from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit, Status
from pytest_tvm.core.symptom import CODEGEN, Died, Symptom
from pytest_tvm.core.trial import Trial
from pytest_tvm.core.verdict import NoVerdictError, Verdict, verdict_of
from pytest_tvm.isolation.client import WorkerDiedError
from pytest_tvm.isolation.machine import GB, memory_bytes
from pytest_tvm.isolation.protocol import Death

_STAGE_PHRASES = {
    "load": "while loading the model",
    "reference": "in onnxruntime",
    "convert": "while rewriting the model or converting its opset",
    "import": "while importing",
    "compile": "while compiling",
    "run": "while running",
    "compare": "while comparing the outputs",
}
_NOT_TVMS_FAULT = {
    "load": Status.INVALID_MODEL,
    "reference": Status.NO_REFERENCE,
    "convert": Status.UNCONVERTIBLE,
    "compare": Status.INCONCLUSIVE,
}


def verdict_after(died: WorkerDiedError, trial: Trial) -> Verdict:
    """A death inside TVM is its fault. Any other leaves the trial without a verdict on TVM."""
    death = died.death
    if death.position.stage == "compare" and death.kind == "crash":  # TVM damaged the heap
        death = replace(death, position=replace(death.position, stage="run"))
    position = death.position
    if not position.in_tvm:
        return not_tvms(died, trial.limits).verdict
    message, step, seen_in = _described(death, trial.limits), position.step, Culprit()
    if position.stage == "compile":
        message += f", in pass {step}" if step else ", in code generation"
        step = step or CODEGEN
        seen_in = Culprit(pass_name=step)
    elif step:
        message += f" {step}"
        # Fused names depend on the neighbours, and a builtin crashes on earlier damage.
        step = None if step.startswith(("fused_", "vm.")) else step.rstrip("0123456789")
    symptom = {
        "crash": Symptom(Status.CRASH, Died(position.stage, death.how, step)),
        "timeout": Symptom(Status.TIMEOUT, Died(position.stage)),
        "memory": Symptom(Status.OUT_OF_MEMORY, Died(position.stage)),
    }[death.kind]
    verdict = verdict_of(Finding(symptom, message, trial, position, seen_in))
    return replace(verdict, stopped_at=position.sample)


def not_tvms(died: WorkerDiedError, limits: Limits) -> NoVerdictError:
    """For a death in a stage that is not TVM's, as when onnxruntime crashes."""
    death = died.death
    is_limit = death.position.stage == "load" and death.kind != "crash"
    status = Status.NO_REFERENCE if is_limit else _NOT_TVMS_FAULT[death.position.stage]
    message = _described(death, limits)
    return NoVerdictError(status, message, tidy(died.log) or message)


def tidy(log: str) -> str:
    """Native stderr, without the interpreter's frames and TVM's routine chatter."""
    noise = re.compile(
        r"BlockBuilder destroyed|Error converting operator|Metadata omitted|^\s*$|"
        r'File "(<unknown>|\S*(Objects|Python|Modules|sysdeps)/\S*)"|in _?(Py[A-Z_]|pymain)'
    )
    lines = (line[:300] for line in log.splitlines() if not noise.search(line))
    return "\n".join(list(dict.fromkeys(lines))[-25:])


def _described(death: Death, limits: Limits) -> str:
    what = {
        "crash": death.how,
        "timeout": f"over {limits.seconds:g} s (--tvm-timeout)",
        "memory": f"over {memory_bytes(limits) / GB:.3g} GB (--tvm-memory)",
    }[death.kind]
    return f"{what} {_STAGE_PHRASES[death.position.stage]}"
