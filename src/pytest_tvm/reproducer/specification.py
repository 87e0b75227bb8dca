"""Where an operator is specified, and what is said there about one node."""

import inspect
import re
from dataclasses import dataclass

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit
from pytest_tvm.core.text import shorten
from pytest_tvm.reproducer.suspect import Suspect, plain_domain

_PAGES = {
    "": "https://onnx.ai/onnx/operators/onnx__{name}.html#{lower}-{version}",
    "ai.onnx.ml": "https://github.com/onnx/onnx/blob/main/docs/Changelog-ml.md"
    "#ai.onnx.ml.{name}-{version}",
}
_SUMMARY_CHARACTERS, _ATTRIBUTE_CHARACTERS, _MOST_ATTRIBUTES = 900, 600, 4


@dataclass(frozen=True)
class Specification:
    """The version of an operator that holds at a model's opset."""

    #: Such as "Resize-13".
    name: str
    url: str
    #: How it begins, and what it says of the attributes that the node sets.
    words: str


def specification_of(finding: Finding, culprit: Culprit) -> Specification | None:
    """None where no operator of ONNX's is at fault."""
    suspect = Suspect.of(finding, culprit)
    if not (suspect and (schema := suspect.schema)):
        return None
    node, domain = suspect.node, plain_domain(suspect.node.domain)
    if domain not in _PAGES:
        return None
    name, version = schema.name, schema.since_version
    # The attributes that the fault depends on come first.
    names = sorted(
        (each.name for each in node.attribute if each.name in schema.attributes),
        key=lambda name: not any(name in trait for trait in finding.symptom.traits),
    )
    summary = re.sub(r"```.*\n?", "", inspect.cleandoc(schema.doc or ""))
    words = [shorten(summary, _SUMMARY_CHARACTERS)]
    for each in names[:_MOST_ATTRIBUTES]:
        text = " ".join(schema.attributes[each].description.split())
        words.append(f"{each}: {shorten(text, _ATTRIBUTE_CHARACTERS)}")
    url = _PAGES[domain].format(name=name, lower=name.lower(), version=version)
    return Specification(f"{name}-{version}", url, "\n\n".join(filter(None, words)))
