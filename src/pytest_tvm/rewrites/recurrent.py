"""LSTM, GRU and RNN, written out step by step."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from onnx import ModelProto

from pytest_tvm.rewrites.activations import Activation
from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs, in_float32, lower

#: Each step adds a score of nodes, and TVM compiles for longer with each.
MAX_STEPS = 512

#: The hidden state, and for LSTM the cell state. Each is [1, batch, hidden].
State = list[ir.Value]


def unroll_recurrent(model: ModelProto) -> ModelProto:
    """Shape inference must know the number of steps. The batch may be symbolic."""
    cells = {"LSTM": _LstmCell, "GRU": _GruCell, "RNN": _RnnCell}
    forms = {("", name): in_float32(partial(_unroll, cell)) for name, cell in cells.items()}
    return lower(model, forms)


class _Cell:
    """The weights and activations of one direction, and the step that they make."""

    gates: int
    default_activations: tuple[str, ...]
    states = 1

    def __init__(self, build: Builder, direction: int, activations: list[Activation]) -> None:
        self.build = build
        self.direction = direction
        self.activations = activations
        _, w, r, bias = build.inputs(4)
        self.hidden: int = build.attribute("hidden_size") or build.size(r, 2, "the hidden size")
        self.w, self.r = (build.op("Transpose", self.own(each), perm=[1, 0]) for each in (w, r))
        self.w_bias = self.r_bias = None
        if bias is not None:
            self.w_bias, self.r_bias = self.parts(self.own(bias), 0, self.gates, self.gates)

    def own(self, weights: ir.Value) -> ir.Value:
        return self.build.op("Gather", weights, indices=self.direction)

    def parts(self, value: ir.Value, axis: int, *gates: int) -> Sequence[ir.Value]:
        """Gates lie side by side. Each part gets so many of them."""
        return self.build.split(value, axis, [count * self.hidden for count in gates])

    def gate(self, activation: int, value: ir.Value) -> ir.Value:
        if (limit := self.build.attribute("clip")) is not None:
            value = self.build.clip(value, -limit, limit)
        return self.activations[activation](self.build, value)

    def project(self, x: ir.Value) -> ir.Value:
        """What does not depend on the state, for all steps at once."""
        return self.build.add(self.build.op("MatMul", x, self.w), self.w_bias, self.r_bias)

    def step(self, projected: ir.Value, state: State) -> State:
        raise NotImplementedError


class _RnnCell(_Cell):
    """A step of RNN."""

    gates = 1
    default_activations = ("Tanh",)

    def step(self, projected: ir.Value, state: State) -> State:
        return [self.gate(0, self.build.add(projected, self.build.op("MatMul", state[0], self.r)))]


class _GruCell(_Cell):
    """A step of GRU, whose gates are in the order update, reset, hidden."""

    gates = 3
    default_activations = ("Sigmoid", "Tanh")

    def __init__(self, build: Builder, direction: int, activations: list[Activation]) -> None:
        super().__init__(build, direction, activations)
        self.resets_late = build.attribute("linear_before_reset", 0)
        self.r_gates, self.r_hidden = self.parts(self.r, 1, 2, 1)

    def project(self, x: ir.Value) -> ir.Value:
        if self.resets_late:  # then the reset gate scales the recurrent bias too
            return self.build.add(self.build.op("MatMul", x, self.w), self.w_bias)
        return super().project(x)

    def step(self, projected: ir.Value, state: State) -> State:
        op, add, (h,) = self.build.op, self.build.add, state
        x_gates, x_hidden = self.parts(projected, 2, 2, 1)
        if self.resets_late:
            h_gates, h_hidden = self.parts(add(op("MatMul", h, self.r), self.r_bias), 2, 2, 1)
        else:
            h_gates = op("MatMul", h, self.r_gates)
        update, reset = self.parts(self.gate(0, add(x_gates, h_gates)), 2, 1, 1)
        if self.resets_late:
            kept = op("Mul", reset, h_hidden)
        else:
            kept = op("MatMul", op("Mul", reset, h), self.r_hidden)
        candidate = self.gate(1, add(x_hidden, kept))
        return [add(op("Mul", op("Sub", 1.0, update), candidate), op("Mul", update, h))]


class _LstmCell(_Cell):
    """A step of LSTM, whose gates are in the order input, output, forget, cell."""

    gates = 4
    default_activations = ("Sigmoid", "Tanh", "Tanh")
    states = 2

    def __init__(self, build: Builder, direction: int, activations: list[Activation]) -> None:
        super().__init__(build, direction, activations)
        given = build.inputs(8)[7]
        self.peepholes = [] if given is None else self.parts(self.own(given), 0, 1, 1, 1)

    def step(self, projected: ir.Value, state: State) -> State:
        op, add, (h, c) = self.build.op, self.build.add, state
        sums = self.parts(add(projected, op("MatMul", h, self.r)), 2, 1, 1, 1, 1)

        def gate(index: int, cell: ir.Value) -> ir.Value:
            peep = op("Mul", self.peepholes[index], cell) if self.peepholes else None
            return self.gate(0, add(sums[index], peep))

        admit = gate(0, c)
        keep = op("Sub", 1.0, admit) if self.build.attribute("input_forget") else gate(2, c)
        c = add(op("Mul", keep, c), op("Mul", admit, self.gate(1, sums[3])))
        # onnxruntime clips the gates' inputs, but not the cell state.
        return [op("Mul", gate(1, c), self.activations[2](self.build, c)), c]


def _unroll(kind: type[_Cell], build: Builder) -> Outputs:
    x, _, _, _, lengths, *initial = build.inputs(5 + kind.states)
    batch_first = build.attribute("layout", 0)
    steps = build.size(x, batch_first, "the number of steps")
    if not 1 <= steps <= MAX_STEPS:
        raise NoFormError(f"it has {steps} steps, and only 1 to {MAX_STEPS} are unrolled")

    def swapped(value: ir.Value) -> ir.Value:
        return build.op("Transpose", value, perm=[1, 0, 2]) if batch_first else value

    x, initial = swapped(x), [each and swapped(each) for each in initial]
    if lengths is not None:
        lengths = build.op("Unsqueeze", lengths, axes=[0, 2])
    forward, backward = range(steps), range(steps)[::-1]
    by_direction = {"forward": [forward], "reverse": [backward]}
    orders = by_direction.get(build.attribute("direction", "forward"), [forward, backward])

    sequences, finals = [], []
    given = [each and build.split(each, 0, [1] * len(orders)) for each in initial]
    for index, activations in enumerate(_activations(kind, build, len(orders))):
        cell = kind(build, index, activations)
        # Zeros for a batch of one broadcast to any batch.
        zeros = build.constant(np.zeros((1, 1, cell.hidden), build.float_type.numpy()))
        state = [each[index] if each else zeros for each in given]
        sequence, state = _run(cell, x, state, lengths, orders[index])
        sequences.append(build.op("Unsqueeze", sequence, axes=[1]))
        finals.append(state)
    y = build.concat(sequences, 1)
    if batch_first:
        y = build.op("Transpose", y, perm=[2, 0, 1, 3])
    return [y, *(swapped(build.concat(each, 0)) for each in zip(*finals, strict=True))]


def _activations(kind: type[_Cell], build: Builder, directions: int) -> list[list[Activation]]:
    """For each direction. Only an activation that has an alpha or a beta uses one up."""
    count = len(kind.default_activations)
    names = build.attribute("activations", kind.default_activations * directions)
    if len(names) < count * directions:
        raise NoFormError(f"it names {len(names)} activations and needs {count * directions}")
    alphas, betas = (iter(build.attribute(f"activation_{each}", ())) for each in ("alpha", "beta"))
    listed = [Activation(name, alpha=alphas, beta=betas) for name in names]
    return [listed[index * count : (index + 1) * count] for index in range(directions)]


def _steps_of(build: Builder, x: ir.Value, steps: int) -> Sequence[ir.Value]:
    """Cut in two rounds, so that the groups share a kernel. Each Slice would have its own."""
    size = math.isqrt(steps)
    sizes = [min(size, steps - start) for start in range(0, steps, size)]
    groups = zip(build.split(x, 0, sizes), sizes, strict=True)
    return [step for group, count in groups for step in build.split(group, 0, [1] * count)]


def _run(
    cell: _Cell, x: ir.Value, state: State, lengths: ir.Value | None, order: range
) -> tuple[ir.Value, State]:
    """One direction's hidden states as [steps, batch, hidden], and its last state."""
    build = cell.build
    projected = _steps_of(build, cell.project(x), len(order))
    hidden = {}
    for time in order:
        after = cell.step(projected[time], state)
        hidden[time] = after[0]
        if lengths is not None:  # past its end, a sequence gives zeros and keeps its state
            running = build.op("Greater", lengths, np.array(time, np.int32))
            hidden[time] = build.op("Where", running, after[0], 0.0)
            after = [build.op("Where", running, *pair) for pair in zip(after, state, strict=True)]
        state = after
    if lengths is not None:  # onnxruntime ends an empty sequence in zeros, not its initial state
        started = build.op("Greater", lengths, np.array(0, np.int32))
        state = [build.op("Where", started, each, 0.0) for each in state]
    return build.concat([hidden[time] for time in sorted(order)], 0), state
