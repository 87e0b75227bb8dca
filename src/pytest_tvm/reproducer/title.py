"""An issue's title: the operator, what goes wrong, and what it takes to set that off."""

import re

from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import Kind
from pytest_tvm.core.result import Gravity, Status
from pytest_tvm.core.symptom import CODEGEN, DECLARED_SHAPE, ONLY_NAN, Differs
from pytest_tvm.reproducer.experiments import has_symbolic_dims
from pytest_tvm.reproducer.facts import Facts
from pytest_tvm.reproducer.triggers import spelled

_MOST_TRIGGERS, _GIST_CHARACTERS = 3, 100
_HEADLINES = {
    Status.IMPORT_ERROR: "fails to import",
    Status.COMPILE_ERROR: "fails to compile",
    Status.RUNTIME_ERROR: "fails at run time",
    Status.CRASH: "crashes the process",
    Status.TIMEOUT: "does not finish",
    Status.OUT_OF_MEMORY: "runs out of memory",
}
_MISMATCHES: dict[object, str] = {
    ONLY_NAN: "handles NaN differently from onnxruntime",
    DECLARED_SHAPE: "declares the wrong shape",
    Differs("shape"): "gives the wrong shape",
    Differs("dtype"): "gives the wrong dtype",
    Differs("values"): "gives wrong values",
    Differs("count"): "gives the wrong number of tensors",
    Differs("type"): "gives the wrong kind of value",
}
ODDITIES = {
    Kind.SHAPELESS: "has no shape",
    Kind.UNSIZED: "has a size that TVM does not know",
    Kind.SHAPE: "is a shape and no tensor",
}
_NO_TENSORS = {Kind.DIM: "a dim as input", Kind.SHAPE: "a shape as input"}


def title_of(facts: Facts) -> str:
    return f"[Bug] [Relax][ONNX] {'Regression: ' * facts.is_regression}{_statement(facts)}"


def headline(finding: Finding) -> str:
    if finding.is_stale:
        return "returns memory that it never wrote"
    how = finding.symptom.how
    return _HEADLINES.get(finding.status) or _MISMATCHES.get(how, "gives wrong outputs")


def _statement(facts: Facts) -> str:
    diagnosis, finding, subject = facts.diagnosis, facts.finding, _subject(facts)
    if finding.status is Status.UNSUPPORTED and facts.is_regression:
        return f"{subject} is no longer supported"
    if finding.status is Status.UNSUPPORTED:
        wanted = f"the {subject} operator" if diagnosis.culprit.op else "local functions"
        return f"Feature request: support {wanted}"
    when, gist = _circumstances(facts), _gist(facts)
    if diagnosis.gravity is Gravity.STATED_LIMIT and gist and not facts.is_regression:
        wanted = f"support {subject}{when}" if when else f"lift a limit in {subject}"
        return f"Feature request: {wanted} ({gist})"
    what, victim = headline(finding), facts.victim and _plain(facts.victim.op_type)
    if victim and diagnosis.raiser:
        what = f"makes {victim} fail to import"
    elif victim and finding.symptom.raised:
        what = f"followed by {victim} {what}"
    if finding.symptom.raised and facts.odd_type:
        gist = f"the result of {subject} {ODDITIES[facts.odd_type.kind]}"
    return f"{subject} {what}{_which_output(facts)}{_in_pass(facts)}{when}{': ' * bool(gist)}{gist}"


def _subject(facts: Facts) -> str:
    diagnosis, traits = facts.diagnosis, facts.finding.symptom.traits
    if diagnosis.part is Part.NODE:
        modes = f" ({_plain(', '.join(traits))})" if traits else ""
        return _plain(diagnosis.culprit.op or "A model") + modes
    return {
        Part.LOCAL_FUNCTION: "A call to a local function",
        Part.DECLARATION: f"An input declared as {_plain(diagnosis.declared)}",
        Part.TOOLCHAIN: "Even a trivial model",
    }[diagnosis.part]


def _which_output(facts: Facts) -> str:
    """Names the wrong one, unless the node's first is wrong too."""
    it, wrong = facts.suspect, {each.output for each in facts.finding.differences}
    at = next((at for at, name in enumerate(it.node.output) if name in wrong), 0) if it else 0
    return f" for its output {it.output_name(at)}" if it and at else ""


def _in_pass(facts: Facts) -> str:
    name = facts.diagnosis.culprit.pass_name
    joint = "after" if facts.finding.status is Status.MISMATCH else "in"
    return f" {joint} {_plain(name)}" if name and name != CODEGEN else ""


def _circumstances(facts: Facts) -> str:
    """The triggers. Where none was found, what sets the node apart at a glance."""
    if facts.diagnosis.part is not Part.NODE:
        return ""
    finding, it, triggers = facts.finding, facts.suspect, facts.tried.triggers
    words = [_NO_TENSORS[t.kind] for t in facts.input_types.values() if t.kind in _NO_TENSORS][:1]
    words += [each.what for each in triggers if each.joint == "with"]
    if finding.symptom.how == ONLY_NAN:
        words = [each for each in words if not each.startswith("NaN")]
    words += ["symbolic dims"] * has_symbolic_dims(finding)
    words += ["an empty input"] * any(0 in shape for shape in finding.sample.shapes.values())
    if it and not (words or triggers or finding.symptom.traits or facts.is_private):
        known = it.schema.attributes if it.schema else {}
        given = [each for each in it.node.attribute if each.name in known]
        words = [spelled(each) for each in given if not known[each.name].required][:2]
    parts = [f"with {' and '.join(list(dict.fromkeys(words))[:_MOST_TRIGGERS])}"] * bool(words)
    parts += [f"{each.joint} {each.what}" for each in triggers if each.joint != "with"]
    if it and it.node not in finding.model.graph.node:
        parts.append("inside an If")
    return "".join(f" {_plain(part, 120)}" for part in parts)


def _gist(facts: Facts) -> str:
    raised = facts.finding.symptom.raised
    return _plain(raised.gist, _GIST_CHARACTERS) if raised and not facts.is_private else ""


def _plain(text: str, limit: int = 80) -> str:
    """Nothing is left that Markdown or GitHub would act on."""
    text = " ".join(re.sub(r"[^A-Za-z0-9_=,.?'+/\[\] :-]+|:(?! )", " ", text).split())
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0].rstrip(",:") + "…"
