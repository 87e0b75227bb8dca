"""LSTM, GRU and RNN, written out step by step."""

from functools import partial

import numpy as np
import onnx_ir as ir
from onnx import ModelProto

from pytest_tvm.models.rewrites.activations import Activation
from pytest_tvm.models.rewrites.lowering import Builder, NoFormError, Outputs, lower

#: The hidden state, and for LSTM the cell state. Each is [1, batch, hidden].
State = list[ir.Value]


def unroll_recurrent(model: ModelProto) -> ModelProto:
    """Shape inference must know the number of steps. The batch may be symbolic."""
    cells = {"LSTM": _LstmCell, "GRU": _GruCell, "RNN": _RnnCell}
    return lower(model, {("", name): partial(_unroll, cell) for name, cell in cells.items()})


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
            self.w_bias = self.part(self.own(bias), 0, self.gates)
            self.r_bias = self.part(self.own(bias), self.gates, self.gates)

    def own(self, weights: ir.Value) -> ir.Value:
        return self.build.op("Gather", weights, indices=self.direction)

    def part(self, value: ir.Value, first: int, count: int = 1) -> ir.Value:
        """Gates lie side by side on the last axis."""
        return self.build.slice(value, -1, first * self.hidden, (first + count) * self.hidden)

    def gate(self, activation: int, value: ir.Value) -> ir.Value:
        if (limit := self.build.attribute("clip")) is not None:
            value = self.build.op("Clip", value, -limit, limit)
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
        self.r_gates, self.r_hidden = self.part(self.r, 0, 2), self.part(self.r, 2)

    def project(self, x: ir.Value) -> ir.Value:
        if self.resets_late:  # then the reset gate scales the recurrent bias too
            return self.build.add(self.build.op("MatMul", x, self.w), self.w_bias)
        return super().project(x)

    def step(self, projected: ir.Value, state: State) -> State:
        op, add, (h,) = self.build.op, self.build.add, state
        if self.resets_late:
            recurrent = add(op("MatMul", h, self.r), self.r_bias)
            gates = self.gate(0, self.part(add(projected, recurrent), 0, 2))
            kept = op("Mul", self.part(gates, 1), self.part(recurrent, 2))
        else:
            gates = self.gate(0, add(self.part(projected, 0, 2), op("MatMul", h, self.r_gates)))
            kept = op("MatMul", op("Mul", self.part(gates, 1), h), self.r_hidden)
        update, candidate = self.part(gates, 0), self.gate(1, add(self.part(projected, 2), kept))
        return [add(op("Mul", op("Sub", 1.0, update), candidate), op("Mul", update, h))]


class _LstmCell(_Cell):
    """A step of LSTM, whose gates are in the order input, output, forget, cell."""

    gates = 4
    default_activations = ("Sigmoid", "Tanh", "Tanh")
    states = 2

    def __init__(self, build: Builder, direction: int, activations: list[Activation]) -> None:
        super().__init__(build, direction, activations)
        given = build.inputs(8)[7]
        self.peepholes = [] if given is None else [self.part(self.own(given), i) for i in range(3)]

    def step(self, projected: ir.Value, state: State) -> State:
        op, add, (h, c) = self.build.op, self.build.add, state
        sums = add(projected, op("MatMul", h, self.r))

        def gate(index: int, cell: ir.Value) -> ir.Value:
            peep = op("Mul", self.peepholes[index], cell) if self.peepholes else None
            return self.gate(0, add(self.part(sums, index), peep))

        admit = gate(0, c)
        keep = op("Sub", 1.0, admit) if self.build.attribute("input_forget") else gate(2, c)
        c = add(op("Mul", keep, c), op("Mul", admit, self.gate(1, self.part(sums, 3))))
        # onnxruntime clips the gates' inputs, but not the cell state.
        return [op("Mul", gate(1, c), self.activations[2](self.build, c)), c]


def _unroll(kind: type[_Cell], build: Builder) -> Outputs:
    x, _, _, _, lengths, *initial = build.inputs(5 + kind.states)
    batch_first = build.attribute("layout", 0)
    steps = build.size(x, batch_first, "the number of steps")
    if not steps:
        raise NoFormError("it has no steps")

    def swapped(value: ir.Value) -> ir.Value:
        return build.op("Transpose", value, perm=[1, 0, 2]) if batch_first else value

    x, initial = swapped(x), [each and swapped(each) for each in initial]
    if lengths is not None:
        lengths = build.op("Unsqueeze", lengths, axes=[0, 2])
    forward, backward = range(steps), range(steps)[::-1]
    by_direction = {"forward": [forward], "reverse": [backward]}
    orders = by_direction.get(build.attribute("direction", "forward"), [forward, backward])

    sequences, finals = [], []
    for index, activations in enumerate(_activations(kind, build, len(orders))):
        cell = kind(build, index, activations)
        # Zeros for a batch of one broadcast to any batch.
        zeros = build.constant(np.zeros((1, 1, cell.hidden), build.float_type.numpy()))
        state = [build.slice(each, 0, index, index + 1) if each else zeros for each in initial]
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


def _run(
    cell: _Cell, x: ir.Value, state: State, lengths: ir.Value | None, order: range
) -> tuple[ir.Value, State]:
    """One direction's hidden states as [steps, batch, hidden], and its last state."""
    build = cell.build
    projected = cell.project(x)
    hidden = {}
    for time in order:
        # With Gather all steps share a kernel. Each Slice would compile to its own.
        after = cell.step(build.op("Gather", projected, indices=[time]), state)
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
