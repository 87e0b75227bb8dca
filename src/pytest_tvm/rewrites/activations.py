"""The activations that recurrent and fused operators name in an attribute."""

from collections.abc import Iterator

import onnx_ir as ir

from pytest_tvm.core.text import quoted
from pytest_tvm.rewrites.lowering import DROP_NAN, Builder, NoFormError

#: Each activation's parameters, in order, with their defaults.
_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Tanh": {},
    "Elu": {"alpha": 1.0},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Affine": {"alpha": 1.0, "beta": 0.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
    "Clip": {"min": float("-inf"), "max": float("inf")},
}
_SPELLINGS = {name.lower(): name for name in _PARAMETERS}


class Activation:
    """An activation with its parameters, each drawn from the iterator under its name."""

    def __init__(self, name: str, **supplies: Iterator[float]) -> None:
        if name.lower() not in _SPELLINGS:
            raise NoFormError(f"the activation {quoted(name)} is not known")
        self.name = _SPELLINGS[name.lower()]
        self.parameters = {
            key: next(supplies.get(key, iter(())), default)
            for key, default in _PARAMETERS[self.name].items()
        }

    def __call__(self, build: Builder, x: ir.Value) -> ir.Value:
        given = self.parameters
        match self.name:
            case "Affine":
                return build.op("Add", build.op("Mul", x, given["alpha"]), given["beta"])
            case "ScaledTanh":
                tanh = build.op("Tanh", build.op("Mul", x, given["beta"]))
                return build.op("Mul", tanh, given["alpha"])
            case "Clip":
                y = build.clip(x, given["min"], given["max"])
            case _:
                y = build.op(self.name, x, **given)
        return build.keeping_nan(x, y) if self.name in DROP_NAN else y
