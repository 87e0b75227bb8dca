"""Whether a fault looks like one of the wrong results that docs/bugs.md lists."""

import functools
from importlib import resources

import msgspec
from msgspec import Struct
from onnx import helper

from pytest_tvm.core.diagnosis import Diagnosis
from pytest_tvm.core.symptom import Differs
from pytest_tvm.models.cutting import data_dependent
from pytest_tvm.models.inference import infer
from pytest_tvm.reproducer.changes import special_places
from pytest_tvm.reproducer.suspect import Suspect


class KnownBug(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of known_bugs.toml, which explains the fields."""

    operators: list[str]
    what: str
    wrong: list[str]
    needs: list[str] = []
    upstream: str = ""

    @property
    def note(self) -> str:
        where = f" Upstream: {self.upstream}" if self.upstream else ""
        return f"it matches a known bug of TVM's in pytest-tvm's docs/bugs.md: {self.what}{where}"


@functools.cache
def known_bugs() -> dict[str, KnownBug]:
    """By the name of its model in models/bugs/."""
    text = resources.files(__package__).joinpath("known_bugs.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, KnownBug])


def matching(diagnosis: Diagnosis) -> KnownBug | None:
    """The first with that operator and that kind of wrong result, whose needs the node meets."""
    finding, culprit = diagnosis.finding, diagnosis.culprit
    how = finding.symptom.how
    is_another_passes = culprit.pass_name and not diagnosis.is_from_added_pass
    if not isinstance(how, Differs) or is_another_passes or finding.is_stale:
        return None
    bugs = [b for b in known_bugs().values() if culprit.op in b.operators and how.kind in b.wrong]
    if not bugs or not (suspect := Suspect.of(finding, culprit)):
        return None
    features = _features(suspect) | set(finding.symptom.traits)
    return next((bug for bug in bugs if features.issuperset(bug.needs)), None)


def _features(it: Suspect) -> set[str]:
    found = {each.name for each in it.node.attribute}
    if it.schema:
        found.add(f"version {it.schema.since_version}")
    variable = data_dependent(it.model.graph, through_shapes=True)
    for position, name in it.inputs:
        formal, array = it.input_name(position), it.value(name)
        found.update([f"non-constant {formal}"] * (name in variable))
        special = {} if array is None else special_places(array, is_setting=position > 0)
        found.update(f"{what} in {formal}" for what in special)
    if (first := it.value(next(iter(it.node.input), ""))) is not None:
        found.add(first.dtype.name)
    elif (kind := infer(it.model, {}).get(next(iter(it.node.input), ""))) and kind.element:
        found.add(helper.tensor_dtype_to_np_dtype(kind.element).name)
    return found
