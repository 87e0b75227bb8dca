"""An issue's title: the operator, what goes wrong, and what it takes to set that off."""

import re

from pytest_tvm.core.finding import Finding, Part
from pytest_tvm.core.imported import Kind
from pytest_tvm.core.result import Status
from pytest_tvm.core.symptom import CODEGEN, DECLARED_SHAPE, ONLY_NAN, Differs
from pytest_tvm.models.graph import all_nodes, subgraphs
from pytest_tvm.models.operators import settings
from pytest_tvm.reproducer.changes import EMPTY_INPUT, spelled
from pytest_tvm.reproducer.facts import Facts
from pytest_tvm.reproducer.triggers import SYMBOLIC_DIMS, has_symbolic_dims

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
    Kind.SHAPE: "is a ShapeExpr, not a tensor",
}
_NO_TENSORS = {Kind.DIM: "a dim from Shape as input", Kind.SHAPE: "a shape as input"}


def title_of(facts: Facts) -> str:
    tags = "[Relax][ONNX]" if facts.is_request else "[Bug] [Relax][ONNX]"
    return f"{tags} {'Regression: ' * facts.is_regression}{_statement(facts)}"


def headline(finding: Finding) -> str:
    if finding.is_stale:
        return "returns uninitialized memory"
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
    if facts.is_request:
        wanted = f"support {subject}{when}" if when else f"lift a limit in {subject}"
        return f"Feature request: {wanted}{f' ({gist})' * bool(gist)}"
    raised, victim = finding.symptom.raised, facts.victim and _plain(facts.victim.op_type)
    what = f"{headline(finding)}{_which_output(facts)}{_in_pass(facts)}"
    if victim and diagnosis.raiser:
        said = f"{subject}{when} makes {victim} fail to import"
    elif victim and raised:
        said = f"{subject}{when}, followed by {victim}, {what}"
    else:
        said = f"{subject} {what}{when}"
    # A lone node's odd result explains only that it is left unlowered. Unique's is odd by nature.
    is_explained = raised and (victim or (raised.step == CODEGEN and raised.site))
    if is_explained and facts.suspect and facts.odd:
        result = facts.suspect.result_name(facts.odd)
        whose = f"the {result} of {subject}" if victim else f"its {result}"
        gist = f"{whose} {ODDITIES[facts.tried.types[facts.odd].kind]}"
    is_spare = (facts.tried.triggers.needed and gist.endswith("…")) or _repeats(gist, when)
    return f"{said}: {gist}" if gist and not is_spare else said


def _repeats(gist: str, when: str) -> bool:
    """As "Unsupported mode: cubic" does after "with mode=cubic"."""
    words, said = (set(re.findall(r"\w+", each)) for each in (gist, when))
    return len(words - said) <= 1 < len(words & said)


def _subject(facts: Facts) -> str:
    diagnosis, traits = facts.diagnosis, facts.finding.symptom.traits
    if diagnosis.part is Part.NODE:
        modes = f" ({_plain(', '.join(traits))})" if traits else ""
        domain = facts.suspect.contrib_domain if facts.suspect else ""
        return _plain(f"{domain}.".lstrip(".") + (diagnosis.culprit.op or "A model")) + modes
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
    finding, it, triggers = facts.finding, facts.suspect, facts.tried.triggers.needed
    words = _no_tensors(facts)[:1]
    named = it.node.output if it and _which_output(facts) else ()
    words += [t.what for t in triggers if t.joint == "with" and set(t.about).isdisjoint(named)]
    if finding.symptom.how == ONLY_NAN:
        words = [each for each in words if not each.startswith("NaN")]
    words += [SYMBOLIC_DIMS] * has_symbolic_dims(finding)
    words += [EMPTY_INPUT] * any(0 in shape for shape in finding.sample.shapes.values())
    words += _surroundings(facts)
    if not (words or triggers or finding.symptom.traits or facts.is_private):
        words = [*_empty_constants(facts), *_optional_attributes(facts)][:2]
    parts = [f"with {' and '.join(list(dict.fromkeys(words))[:_MOST_TRIGGERS])}"] * bool(words)
    parts += [f"{each.joint} {each.what}" for each in triggers if each.joint != "with"]
    if it and it.node not in finding.model.graph.node:
        parts.append("inside an If")
    return "".join(f" {_plain(part, 120)}" for part in parts)


def _no_tensors(facts: Facts) -> list[str]:
    """Expand always has a shape as input, so there it is news only as the data."""
    usual = settings.INPUTS.get(facts.diagnosis.culprit.op or "")
    return [
        "a shape as data"
        if each.kind is Kind.SHAPE and usual and at == 0 and at not in usual
        else _NO_TENSORS[each.kind]
        for at, each in facts.input_types.items()
        if each.kind in _NO_TENSORS
    ]


def _empty_constants(facts: Facts) -> list[str]:
    """Such as Resize's `scales`, which cannot be filled where `sizes` is given."""
    it = facts.suspect
    if not it or EMPTY_INPUT in facts.tried.triggers.needless:
        return []
    empty = {name for name, each in it.constants.items() if not each.size}
    return [f"empty {it.input_name(at)}" for at, name in it.inputs if name in empty]


def _optional_attributes(facts: Facts) -> list[str]:
    """Those that the fault may need, for all that was tried."""
    it = facts.suspect
    if not (it and it.schema) or facts.finding.symptom.how == DECLARED_SHAPE:
        return []
    optional = {name for name, each in it.schema.attributes.items() if not each.required}
    given = (spelled(each) for each in it.node.attribute if each.name in optional)
    return [each for each in given if each not in facts.tried.triggers.needless]


def _surroundings(facts: Facts) -> list[str]:
    """What reducing has left in the node's branches, or the constants that became a shape."""
    if not (it := facts.suspect):
        return []
    if facts.odd_type and facts.odd_type.kind is Kind.SHAPE:
        return ["constant inputs"] * all(name in it.constants for _, name in it.inputs)
    inside = (node.op_type for graph in subgraphs(it.node) for node in all_nodes(graph))
    ops = [op for op in dict.fromkeys(inside) if op not in ("Identity", "Constant")]
    return [f"{', '.join(ops)} inside"] * (0 < len(ops) <= _MOST_TRIGGERS)


def _gist(facts: Facts) -> str:
    """The error in a few words, or what comes in place of the right type."""
    finding, name = facts.finding, facts.mistyped
    if facts.is_private:
        return ""
    if finding.symptom.raised:
        return _plain(finding.symptom.raised.gist, _GIST_CHARACTERS)
    if name and finding.symptom.how == Differs("dtype"):
        return f"{facts.tried.types[name].dtype}, expected {finding.sample.expected[name].dtype}"
    return next((each.summary for each in finding.differences if each.kind == "type"), "")


def _plain(text: str, limit: int = 80) -> str:
    """Nothing is left that Markdown or GitHub would act on."""
    text = " ".join(re.sub(r"[^A-Za-z0-9_=,.?'+/\[\] :-]+|:(?! )", " ", text).split())
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0].rstrip(",:") + "…"
