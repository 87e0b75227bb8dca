"""ISSUE.md, in the form of apache/tvm's bug template. Each section gives its paragraphs."""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Gravity, Status
from pytest_tvm.core.source import Place
from pytest_tvm.core.stock.table import ADDED_PASS
from pytest_tvm.core.symptom import CODEGEN, DECLARED_SHAPE
from pytest_tvm.core.text import markdown_block as block
from pytest_tvm.core.text import markdown_code as code
from pytest_tvm.core.text import printable, printable_lines, shorten
from pytest_tvm.core.trial import DIRT
from pytest_tvm.models.compare import arrays_in, has_scale, is_float
from pytest_tvm.models.graph import opset_of, writes
from pytest_tvm.models.validity import flaw_in
from pytest_tvm.reproducer import devices, known_bugs
from pytest_tvm.reproducer.facts import Facts
from pytest_tvm.reproducer.graph_text import graph_text
from pytest_tvm.reproducer.specification import specification_of
from pytest_tvm.reproducer.title import title_of
from pytest_tvm.reproducer.triggers import has_symbolic_dims

FILE_NAME = "ISSUE.md"
Paragraphs = Iterator[str]
_ON_DEVICE = {
    "none": "The fault shows before anything runs, so the script needs no device.",
    "qemu": "It ran on AArch64 under qemu-user, which the script starts by itself.",
    "rpc": "It ran on a device through TVM's RPC. Give the script the address of yours, as in "
    "`python repro.py rpc://HOST:PORT`.",
}
_VERIFIED = {
    "verified": "It exits 1 while the fault shows, as it did when this report was made.",
    "flaky": "The fault is flaky: the script exits 1 in some runs only.",
    "not verified": "**Not verified:** the script did not show the fault when it was written.",
}


def title(facts: Facts) -> Paragraphs:
    yield f"# {title_of(facts)}"


def warnings(facts: Facts) -> Paragraphs:
    """For whoever is about to post it."""
    finding, toolchain = facts.finding, facts.finding.trial.toolchain
    if toolchain.is_users and finding.position.stage != "import":
        yield (
            f"> **Check first:** this ran the pipeline {code(toolchain.pipeline)}, which is not "
            "TVM's own. Report it to TVM only if the fault lies in one of TVM's passes."
        )
    if finding.is_disputed:
        yield (
            "> **Check first:** the witnesses disagree. The reference gives another result than "
            "TVM, but another witness contradicts the reference. Read the operator's specification "
            "before you report this."
        )
    if facts.diagnosis.gravity is Gravity.NAN_ONLY:
        yield "> **Low priority:** only the handling of NaN differs."


def around_the_pass(facts: Facts) -> Paragraphs:
    """For a fault in a stock pass, whose maintainers read Relax."""
    finding, name, ir = facts.finding, facts.finding.stock_pass, facts.files.ir
    if not name:
        return
    earlier = ", ".join(map(code, finding.trial.toolchain.passes[:-1]))
    call = code(f"relax.transform.{name}")
    yield f"### The module before and after {code(name)}"
    yield f"The model is right without {call}{f', which runs after {earlier}' * bool(earlier)}."
    for side in ("before", "after"):
        whole, short = (ir.get(f"{side}-{name}{end}.py") for end in ("", "-relax"))
        if text := whole or short:
            yield f"{side.capitalize()} the pass{'' if whole else ', without the kernels'}:"
            yield block(text, "python")
        elif f"{side}-{name}.py" in facts.files.dumped:
            yield f"The module {side} the pass is in {code(f'ir/{side}-{name}.py')}."
        elif side == "after":
            yield "The pass fails, so there is no module after it."


def expected(facts: Facts) -> Paragraphs:
    finding, op, sample = facts.finding, facts.diagnosis.culprit.op, facts.finding.sample
    opset = f" (opset {opset_of(finding.model)})" if opset_of(finding.model) else ""
    model = f"this {'' if flaw_in(finding.model) else 'valid '}ONNX model{opset}"
    yield "### Expected behavior"
    if facts.is_regression:
        yield f"TVM goes on handling {model}."
    elif finding.status is Status.UNSUPPORTED and op:
        yield f"Feature request: the ONNX frontend converts {code(op)}, as in {model}."
    elif finding.status is Status.UNSUPPORTED:
        yield "Feature request: the ONNX frontend inlines a model's local functions."
    elif facts.diagnosis.gravity is Gravity.STATED_LIMIT:
        yield f"Feature request: the ONNX frontend imports {model}, which it refuses today."
    elif not sample.expected:
        yield f"TVM imports and compiles {model}."
    else:
        same = f"the same outputs as {sample.source}" if sample.computed else "the stored outputs"
        yield f"TVM imports, compiles and runs {model}, and gives {same}."
    if graph := graph_text(finding, is_private=facts.is_private):
        yield block(graph)
    if spec := specification_of(finding, facts.diagnosis.culprit):
        yield f"The specification at this opset is [{spec.name}]({spec.url})."
        yield block(spec.words) if spec.words else ""


def actual(facts: Facts) -> Paragraphs:
    finding, pass_name = facts.finding, facts.diagnosis.culprit.pass_name
    joint = "after" if finding.status is Status.MISMATCH else "in"
    lines = [f"{finding.status}: {finding.message}"]
    lines += [f"{joint} pass {pass_name}"] if pass_name not in (None, CODEGEN) else []
    lines += [line for each in finding.differences[:1] for line in each.worst_lines]
    yield "### Actual behavior"
    yield block(shorten(printable_lines("\n".join([*lines, "", finding.log])), 8000))
    if _shows_relative_error(finding):
        yield "An error is relative to the output's largest expected magnitude, outliers aside."
    if finding.is_stale:
        yield f"Each kernel's result is filled with {DIRT} first: fresh memory is often 0 by luck."
    yield _bullets([code(shorten(printable(note), 500)) for note in finding.notes[:10]])


def regression(facts: Facts) -> Paragraphs:
    """How the build that --tvm-against names does on the reproducer."""
    if not (parting := facts.tried.parting):
        return
    ours = facts.record.environment["tvm"]
    other = f"TVM {code(parting.version)}"
    other = f"another build of {other}" if parting.version == ours else other
    if facts.is_regression:
        outcome = "passes" if parting.status is Status.PASSED else "compiles"
        yield f"**This is a regression:** the same model {outcome} on {other}."
    else:
        yield f"On {other}, the same model gives {code(parting.status)}."
    if parting.stage and not facts.is_private:
        where = "in the import" if parting.stage == "import" else f"after {code(parting.stage)}"
        yield f"The two builds' IR first differs {where}:"
        yield block(shorten(printable_lines(parting.diff), 4000), "diff")


def lost_types(facts: Facts) -> Paragraphs:
    """Where the type of the culprit's result is wrong, or is what a later node trips over."""
    if not (it := facts.suspect):
        return
    op, name = code(it.node.op_type), facts.odd if facts.finding.symptom.raised else None
    if facts.victim and facts.diagnosis.raiser:
        yield f"The error is raised in {code(facts.victim.op_type)}, on what comes from {op}."
    if facts.finding.symptom.how == DECLARED_SHAPE:
        name = writes(it.node)[0]
    name = facts.mistyped or name
    if name and (kind := facts.tried.types.get(name)):
        who = "The imported module is wrong already: it" if facts.mistyped else "The importer"
        text = code(shorten(kind.text, 300))
        yield f"{who} gives the {it.result_name(name)} of {op} the type {text}."


def contrasts(facts: Facts) -> Paragraphs:
    """What was changed in the reproducer, and how it went then."""
    tried, triggers = facts.tried, facts.tried.triggers.needed
    passes = "compiles" if facts.finding.trial.toolchain.only_compiles else "passes"
    if len(triggers) > 1:
        yield f"The same model {passes} after any one of these changes:"
        yield _bullets([each.change for each in triggers])
    elif triggers and (then := triggers[0].then):
        yield f"This error goes {triggers[0].change}, and the model then ends in {code(then)}."
    elif triggers:
        yield f"The same model {passes} {triggers[0].change}."
    if tried.bare and tried.bare.status.is_green:
        yield f"It {passes} without `{ADDED_PASS}`, which the script applies before it compiles."
    elif tried.bare and tried.bare.finding and _is_news(facts, tried.bare.finding):
        yield f"It fails without `{ADDED_PASS}` too{'.' if facts.is_private else ':'}"
        lines = [line for each in tried.bare.finding.differences[:1] for line in each.worst_lines]
        said = "\n".join([f"{tried.bare.status}: {tried.bare.message}", *lines[:3]])
        yield from [] if facts.is_private else [block(shorten(said, 1000))]


def source(facts: Facts) -> Paragraphs:
    found = facts.tried.source
    lines = [f"{code(op)} is converted in {_at(place)}" for op, place in found.converters.items()]
    lines += [f"the inputs are read in {_at(found.declarations)}"] if found.declarations else []
    lines += [
        f"{code(op)} gets its legalization, {code(place.function)}, at {_line(place)}"
        for op, place in found.legalizations.items()
    ]
    lines += [f"the error passes through {_at(place)}" for place in found.raised]
    if lines:
        yield f"In the source of TVM {code(facts.record.environment['tvm'])}:"
        yield _bullets(lines)


def known_bug(facts: Facts) -> Paragraphs:
    if bug := known_bugs.matching(facts.diagnosis):
        upstream = f" It has been reported as {bug.upstream}." if bug.upstream else ""
        yield (
            "By its operator and its symptom, this matches a known bug in pytest-tvm's "
            f'`docs/bugs.md`: "{bug.what}"{upstream}'
        )


def workarounds(facts: Facts) -> Paragraphs:
    for each in facts.diagnosis.remedies:
        if each.helps and len(each.lines) < 1000:
            yield f"The original model passes with pytest-tvm's workaround {code(each.name)}."
            yield textwrap.indent(block(each.lines, "py"), "  ") if each.lines else ""


def environment(facts: Facts) -> Paragraphs:
    trial, toolchain = facts.finding.trial, facts.finding.trial.toolchain
    rows = [f"| {name} | {code(version)} |" for name, version in facts.record.environment.items()]
    shapes = "dims left symbolic" if has_symbolic_dims(facts.finding) else "static shapes"
    yield "### Environment"
    yield "\n".join(["| | |", "|---|---|", *rows])
    yield f"Target {code(toolchain.target)}, pipeline {code(toolchain.pipeline)}, {shapes}."
    yield _ON_DEVICE.get(devices.device_in_script(facts.finding), "")
    if trial.rewrite != "none":
        yield (
            f"The model was rewritten with {code(trial.rewrite)} before TVM saw it, and the "
            "reproducer is cut from the result."
        )


def steps(facts: Facts) -> Paragraphs:
    files, reduction, original = facts.files, facts.record.reduction, facts.record.original
    needed = " and ".join(map(code, files.attachments))
    reduced = f"Reduced from {reduction.nodes_before:,} nodes to {reduction.nodes_after:,}. "
    yield "### Steps to reproduce"
    yield (
        f"{reduced * (reduction.nodes_after < reduction.nodes_before)}"
        f"The original is {code(original.path)}, SHA-256 {code(original.sha256)}."
    )
    if facts.is_private:
        yield (
            "> **Values left out:** the fault did not show with made-up weights and inputs, so "
            "this report has neither the real ones nor TVM's messages about them. If you may share "
            f"them, zip {needed} from the reproducer's folder, attach that, and paste `error.txt`."
        )
    if files.names_local_path:
        yield (
            "> **Warning:** the script holds a local path, to the pipeline's folder. Check that "
            "you may share it."
        )
    if not needed or facts.is_private:
        run = f"Save this as `repro.py` and run it{f' beside {needed}' if needed else ''}."
    elif files.zip_name:
        run = f"Unpack the attached `{files.zip_name}` and run its `repro.py`."
    else:
        run = f"Run `repro.py` beside {needed}. They are too large to attach here."
    yield f"{run}\n{_VERIFIED[reduction.verified]}"
    yield block(files.script, "python") if files.script else ""
    if files.regression_test:
        yield (
            f"`{files.regression_test}`, beside this report, holds a test for "
            "`tests/python/relax/test_frontend_onnx.py`."
        )


def imported(facts: Facts) -> Paragraphs:
    text, is_whole = facts.files.ir.get("imported.py"), facts.finding.position.stage != "import"
    if text and facts.finding.status is not Status.UNSUPPORTED and not facts.finding.stock_pass:
        what = "The imported Relax module" if is_whole else "The Relax module up to the error"
        yield from (f"<details><summary>{what}</summary>", block(text, "python"), "</details>")


def triage(facts: Facts) -> Paragraphs:
    is_frontends = not facts.diagnosis.culprit.pass_name or (
        facts.odd_type and not facts.finding.stock_pass
    )
    yield "### Triage"
    yield f"* needs-triage\n* {'frontend:onnx' if is_frontends else 'relax'}"


#: The limits on their parts add up to less than the 65,536 characters that GitHub allows.
SECTIONS: tuple[Callable[[Facts], Paragraphs], ...] = (
    title,
    warnings,
    around_the_pass,
    expected,
    actual,
    regression,
    lost_types,
    contrasts,
    source,
    known_bug,
    workarounds,
    environment,
    steps,
    imported,
    triage,
)


def write_issue(facts: Facts, folder: Path) -> None:
    paragraphs = (text for section in SECTIONS for text in section(facts) if text)
    (folder / FILE_NAME).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def _shows_relative_error(finding: Finding) -> bool:
    """The message has the first difference only, and that is absolute where zeros are expected."""
    expected = finding.sample.expected
    values = [expected.get(each.output) for each in finding.differences[:1] if each.error]
    return any(is_float(each.dtype) and has_scale(each) for each in arrays_in(values))


def _is_news(facts: Facts, other: Finding) -> bool:
    """The same error again tells nothing. A wrong result may be another bug's."""
    return other.status is Status.MISMATCH or not facts.finding.shows_in(other)


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _at(place: Place) -> str:
    return f"{code(place.function)}, {_line(place)}"


def _line(place: Place) -> str:
    return code(f"python/tvm/{place.file}:{place.line}")
