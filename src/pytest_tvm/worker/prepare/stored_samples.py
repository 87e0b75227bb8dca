"""What a zoo's stored data is worth, as one witness among the references."""

from onnx import ModelProto

from pytest_tvm.backends.onnxruntime_session import RefusalError
from pytest_tvm.backends.reference import second_opinion
from pytest_tvm.core.errors import InvalidModelError
from pytest_tvm.core.text import shorten
from pytest_tvm.core.trial import Sample
from pytest_tvm.models.compare import STORED_PRECISION, compare
from pytest_tvm.models.cutting import exposing, used_values
from pytest_tvm.models.operators import operator_of
from pytest_tvm.models.traits import view_in
from pytest_tvm.models.weights import weight_bytes
from pytest_tvm.zoo.stored import StoredSet


def standing_alone(stored: StoredSet) -> Sample:
    """The sample where no reference runs the stored inputs."""
    return Sample(stored.feed, None, stored.outputs, "the stored outputs")


def is_borne_out(model: ModelProto, stored: StoredSet) -> bool:
    """Whether onnx.reference gives the stored outputs too, in steps that ONNX defines."""
    exposed = exposing(model, used_values(model.graph))
    values = second_opinion(exposed, stored.feed) if stored.outputs else None
    if not values or compare(stored.outputs or {}, values, STORED_PRECISION):
        return False
    rules = ((node, operator_of(node).undefined) for node in model.graph.node)
    return not any(rule and rule(view_in(model, n, stored.feed | values)) for n, rule in rules)


def is_outvoted(model: ModelProto, stored: StoredSet, sample: Sample) -> bool:
    """Whether the stored outputs and onnx.reference agree against the sample's reference."""
    is_apart = stored.outputs and compare(stored.outputs, sample.expected, STORED_PRECISION)
    # onnx.reference takes minutes for a real model.
    return bool(is_apart) and not weight_bytes(model) and is_borne_out(model, stored)


def bad_inputs(stored: StoredSet, refusal: RefusalError) -> InvalidModelError:
    return InvalidModelError(
        f"The stored inputs in {stored.name} are not valid for this model. onnxruntime says: "
        f"{shorten(str(refusal), 300)}\nCheck their values, and their order if they have no names. "
        "Or remove them, and inputs are drawn."
    )
