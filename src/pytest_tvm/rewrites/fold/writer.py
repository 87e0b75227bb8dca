"""Nodes that compute sizes in the few ways that TVM's ONNX frontend can follow.

The frontend keeps a size symbolic through Shape, a Gather of one dim, arithmetic on such scalars,
Unsqueeze and Concat. It takes the result as the shape of a Reshape or an Expand, or as the bounds
of a Slice. It does not take it as data, and it knows nothing of a size that is computed as data.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from pytest_tvm.rewrites.fold.algebra import Algebra, NotKnownError, Size, is_fixed, plain

#: A value's name, or a constant. A Python int is an int64.
Operand = str | int | Sequence[int] | NDArray[Any] | np.generic


class Writer:
    """Collects the new graph's nodes. What is asked for twice is computed once."""

    def __init__(self, algebra: Algebra, fresh_name: Callable[[str], str]) -> None:
        self.nodes: list[NodeProto] = []
        self._algebra = algebra
        self._fresh_name = fresh_name
        self._made: dict[object, str] = {}

    def fresh_name(self, stem: str) -> str:
        return self._fresh_name(f"fold/{stem}")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Collects the nodes of a body, which may use what was made before it."""
        outer = self.nodes, self._made
        self.nodes, self._made = [], dict(self._made)
        yield
        self.nodes, self._made = outer

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        node = helper.make_node(op_type, inputs, [], **attributes)
        if (key := node.SerializeToString()) not in self._made:
            self._made[key] = node.name = self.fresh_name(op_type)
            node.output.append(node.name)
            self.nodes.append(node)
        return self._made[key]

    def constant(self, value: Operand) -> str:
        try:
            array = (
                value if isinstance(value, np.ndarray | np.generic) else np.array(value, "int64")
            )
        except OverflowError:  # the model's own arithmetic wraps round there
            raise NotKnownError from None
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(array)))

    def shape(self, sizes: Sequence[Size]) -> str:
        """For Reshape, Expand and Slice. Concat makes even plain numbers a shape in TVM."""
        parts: list[Operand] = []
        for are_fixed, run in itertools.groupby(sizes, is_fixed):
            if are_fixed:
                parts.append(list(run))
            else:
                parts += [self.op("Unsqueeze", self._size(each), [0]) for each in run]
        return self.op("Concat", *parts, axis=0) if parts else self.constant([])

    def number(self, size: Size) -> str:
        """The size as data: an int64 scalar."""

        def counted(dim: Size) -> str:
            # TVM leaves the sum of nothing unwritten, so a zero stands in front of the ones.
            return self.op("ReduceSum", self.op("Concat", [0], self._ones(dim), axis=0), keepdims=0)

        return self._computed(size, counted)

    def positions(self, length: Size) -> str:
        """0, 1, 2 and so on. After a Range, TVM would no longer know the length."""
        if is_fixed(length):
            return self.constant(np.arange(length, dtype=np.int64))
        return self.op("Sub", self.op("CumSum", self._ones(length), 0), 1)

    def cycled(
        self, name: str, axis: int, length: Size, wanted: Size, meeting: Sequence[Size] = ()
    ) -> str:
        """The tensor repeated along an axis, until that is as long as wanted.

        `meeting` are sizes that broadcast there. onnxruntime raises unless each is 1 or as wanted.
        """
        indices = self.positions(wanted)
        for size in dict.fromkeys(each for each in meeting if each not in (1, wanted)):
            fits = (self.op("Equal", self.number(size), self.number(each)) for each in (1, wanted))
            misfits = self.op("Cast", self.op("Not", self.op("Or", *fits)), to=TensorProto.INT64)
            indices = self.op("Add", indices, self.op("Gather", [0], misfits))
        indices = self.op("Mod", indices, self.greatest(self.number(length), 1))
        return self.op("Gather", name, indices, axis=axis)

    def least(self, one: Operand, other: Operand) -> str:
        """Before 0.27, TVM's Min and Max refuse symbolic dims."""
        return self.op("Where", self.op("Less", one, other), one, other)

    def greatest(self, one: Operand, other: Operand) -> str:
        return self.op("Where", self.op("Less", one, other), other, one)

    def along(self, vector: str, axis: int, rank: int) -> str:
        """A vector, made to broadcast along one axis of a tensor."""
        later = list(range(1, rank - axis))
        return self.op("Unsqueeze", vector, later) if later else vector

    def _ones(self, length: Size) -> str:
        return self.op("Expand", 1, self.shape([length]))

    def _size(self, size: Size) -> str:
        def read(dim: Size) -> str:
            name, axis = places.get(dim) or (self._as_long_as(dim), 0)
            return self.op("Gather", self.op("Shape", name), axis)

        places = self._algebra.places
        is_positive = min(size.as_coefficients_dict().values()) > 0
        is_countable = is_positive and size.free_symbols <= places.keys()
        return read(size) if is_countable else self._computed(size, read)

    def _as_long_as(self, size: Size) -> str:
        """TVM 0.25 cannot add or multiply sizes, but it knows this vector's. It never builds it."""
        is_plain = is_fixed(size) or size in self._algebra.places
        if not is_plain and size.is_Add:
            return self.op("Concat", *(self._as_long_as(plain(x)) for x in size.args), axis=0)
        powers = {size: 1} if is_plain else size.as_powers_dict()
        sides = [plain(base) for base, power in powers.items() for _ in range(power)]
        block = self.op("Expand", np.uint8(0), self.shape(sides))
        return block if is_plain else self.op("Reshape", block, [-1])

    def _computed(self, size: Size, read: Callable[[Size], str]) -> str:
        @functools.cache  # recipes share their parts, and each would be visited once for each way
        def compute(part: Size) -> str:
            return self._one_step(plain(part), read, compute)

        return compute(size)

    def _one_step(
        self, size: Size, read: Callable[[Size], str], compute: Callable[[Size], str]
    ) -> str:
        if is_fixed(size):
            return self.constant(size)
        if size in self._algebra.places:
            return read(size)
        if size.is_Pow:
            return functools.reduce(self._times, [compute(size.base)] * int(size.exp))
        if size.is_Add or size.is_Mul:
            join = self._times if size.is_Mul else functools.partial(self.op, "Add")
            return functools.reduce(join, map(compute, reversed(size.args)))
        op, left, right = self._algebra.recipes[size]
        if op in ("Div", "Mod"):
            return self.op(op, compute(left), compute(right))
        if op == "Broadcast":  # 1 / (d² + 1) is 1 if d is 0, else 0
            gap = compute(left - 1)
            is_one = self.op("Div", 1, self.op("Add", self._times(gap, gap), 1))
            return self.op("Add", compute(left), self._times(is_one, compute(right - 1)))
        # TVM has no Max of sizes. For whole d, (d² + d + 1) / (d² + 1) is 1 if d >= 0, else 0.
        # TVM spells d out five times, so what the two sides have in common must cancel first.
        gap = compute(left - right)
        bottom = self.op("Add", self._times(gap, gap), 1)
        excess = self._times(gap, self.op("Div", self.op("Add", bottom, gap), bottom))
        if op == "Max":
            return self.op("Add", excess, compute(right))
        return self.op("Sub", compute(left), excess)

    def _times(self, one: str, other: str) -> str:
        return self.op("Mul", one, other)
