"""Where an operator is specified, and what is said there about one node."""

import inspect
import re
from dataclasses import dataclass

import onnx.defs
from onnx import ModelProto

from pytest_tvm.core.finding import Finding
from pytest_tvm.core.result import Culprit
from pytest_tvm.core.text import shorten
from pytest_tvm.models.graph import STANDARD_DOMAINS, all_nodes, function_of, label_of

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
    model = finding.model
    nodes = [node for node in all_nodes(model.graph) if node.op_type == culprit.op]
    node = min(nodes, key=lambda node: label_of(node) != culprit.node, default=None)
    if node is None or function_of(model, node):
        return None
    domain = _plain(node.domain)
    try:
        schema = onnx.defs.get_schema(node.op_type, _opset(model, domain), domain)
    except onnx.defs.SchemaError:
        return None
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


def _plain(domain: str) -> str:
    return "" if domain in STANDARD_DOMAINS else domain


def _opset(model: ModelProto, domain: str) -> int:
    return next((each.version for each in model.opset_import if _plain(each.domain) == domain), 1)
