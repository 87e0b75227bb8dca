"""A pipeline that is wrong only where the batch is frozen at 1. It runs in the worker."""

from faulty_passes import rewriting
from tvm import relax


def _negated_at_one(op, call, parameters):
    kind = getattr(parameters[0], "ty", None) or parameters[0].struct_info
    is_one = getattr(kind.shape[0], "value", None) == 1
    return relax.op.negative(call.args[0]) if op == "relax.nn.relu" and is_one else None


wrong = rewriting("WrongAtOne", _negated_at_one)
