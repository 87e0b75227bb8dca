"""Random models that compute with their own sizes, the way exporters write it."""

import itertools
import random

import numpy as np
from harness_kit import proto


class Program:
    """Each step takes the tensor `x`, of rank 3, to another of rank 3."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self._names = (f"v{number}" for number in itertools.count())

    def op(self, call, *inputs):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.lines.append(f"{(name := next(self._names))} = {call} ({', '.join(inputs)})")
        return name

    def constant(self, value):
        array = np.array(value)
        kind = "float" if array.dtype.kind == "f" else "int64"
        shape, items = list(array.shape) or "", ", ".join(map(str, array.ravel()))
        return self.op(f"Constant <value = {kind}{shape} {{{items}}}>")

    def dim(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def vector(self, *sizes):
        parts = [[s] if isinstance(s, int) else self.op("Unsqueeze", s, [0]) for s in sizes]
        return self.op("Concat <axis = 0>", *parts)

    def size(self, x):
        """One that is at least 1."""
        size, other = (self.dim(self.random.choice([x, "x"]), self.axis()) for _ in range(2))
        halved = self.op("Div", self.op("Cast <to = 1>", size), 2.0)
        return self.random.choice(
            [
                size,
                self.op("Add", size, other),
                self.op("Mul", size, 2),
                self.op("Div", self.op("Add", size, 2), 3),
                self.op("Add", self.op("Mod", size, 3), 1),
                self.op("Max", size, other),
                self.op("Min", size, 3),
                self.op("Cast <to = 7>", self.op("Ceil", halved)),
            ]
        )

    def axis(self):
        return self.random.randrange(3)

    def on_axis(self, axis, size, others):
        return [size if each == axis else others for each in range(3)]

    def counted(self, x):
        axis, start, step = self.axis(), self.size(x), self.random.choice([1, 2, -1])
        end = self.op("Add", start, self.op("Mul", self.dim(x, axis), step))
        steps = self.op("Cast <to = 1>", self.op("Range", start, end, step))
        return self.op("Add", x, self.op("Reshape", steps, self.on_axis(axis, -1, 1)))

    def reshaped(self, x):
        a, b, c = (self.dim(x, axis) for axis in range(3))
        shapes = [(b, -1, a), (1, self.op("Mul", a, b), c), (0, c, -1), (-1, 1, b)]
        return self.op("Reshape", x, self.vector(*self.random.choice(shapes)))

    def sliced(self, x):
        axis = self.axis()
        half = self.op("Div", self.op("Add", self.dim(x, axis), 1), 2)
        end, other = 2**63 - 1, self.dim("x", self.axis())
        start, stop, step = self.random.choice(
            [
                *[(0, half, 1), (self.op("Neg", half), end, 1), (-1, end, 1), (0, 1, 1)],
                *[(0, end, 2), (-2, end, 1), (0, 3, 1), (-1, -end, -1)],
                (self.op("Sub", self.dim(x, axis), half), self.dim(x, axis), 1),
                # These may lie past either end of the axis.
                *[(0, other, 1), (other, end, 1), (self.op("Neg", other), end, 1)],
                *[(1, self.op("Sub", other, 2), 1), (1, end, 1), (0, -1, 1)],
            ]
        )
        return self.op("Slice", x, self.vector(start), self.vector(stop), [axis], [step])

    def expanded(self, x):
        shape = self.vector(*self.on_axis(axis := self.axis(), self.size(x), -1))
        ones = self.op("ConstantOfShape <value = int64[1] {1}>", self.op("Shape", shape))
        shape = self.op("Where", self.op("Equal", shape, self.op("Neg", ones)), ones, shape)
        return self.op("Expand", self.op("ReduceSum", x, [axis]), shape)

    def tiled(self, x):
        return self.op("Tile", x, self.vector(*self.on_axis(self.axis(), self.size("x"), 1)))

    def padded(self, x):
        axis, mode = self.axis(), self.random.choice(["constant", "edge", "reflect"])
        most = self.op("Sub", self.dim(x, axis), 1)
        before, after = (most if mode == "reflect" else self.size(x) for _ in range(2))
        pads = self.vector(*self.on_axis(axis, before, 0), *self.on_axis(axis, after, 0))
        return self.op(f'Pad <mode = "{mode}">', x, pads)

    def joined(self, x):
        dims = [self.dim(x, axis) for axis in range(3)]
        dims[axis := self.axis()] = self.size(x)
        filled = self.op("ConstantOfShape <value = float[1] {3}>", self.vector(*dims))
        return self.op(f"Concat <axis = {axis}>", x, filled)

    def split(self, x):
        axis = self.axis()
        doubled = self.op(f"Concat <axis = {axis}>", x, self.op("Neg", x))
        sizes = self.vector(1, self.op("Sub", self.dim(doubled, axis), 1))
        first, rest = next(self._names), next(self._names)
        self.lines.append(f"{first}, {rest} = Split <axis = {axis}> ({doubled}, {sizes})")
        return self.op("Mul", first, rest)

    def resized(self, x):
        mode = self.random.choice(["linear", "nearest"])
        where = self.random.choice(["half_pixel", "asymmetric", "align_corners"])
        sizes = self.vector(self.dim(x, 0), self.dim(x, 1), self.size(x))
        call = f'Resize <mode = "{mode}", coordinate_transformation_mode = "{where}">'
        return self.op(call, x, '""', '""', sizes)

    def pooled(self, x):
        return self.op("MaxPool <kernel_shape = [3], pads = [1, 1], strides = [2]>", x)

    def scaled(self, x):
        return self.op("Div", x, self.op("Sqrt", self.op("Cast <to = 1>", self.size(x))))

    def branched(self, x):
        is_empty = self.op("Less", self.size(x), 0)
        a, b = next(self._names), next(self._names)
        then = f"then_branch = t () => (float[?,?,?] {a}) {{ {a} = Abs ({x}) }}"
        other = f"else_branch = e () => (float[?,?,?] {b}) {{ {b} = Neg ({x}) }}"
        return self.op(f"If <{then}, {other}>", is_empty)


STEPS = (
    "counted reshaped sliced expanded tiled padded joined split resized pooled scaled branched"
).split()


def size_program(seed, steps=3):
    program, x = Program(seed), "x"
    for name in [STEPS[seed % len(STEPS)], *program.random.choices(STEPS, k=steps - 1)]:
        x = getattr(program, name)(x)
    body = "\n".join([*program.lines, f"y = Identity ({x})"])
    return proto(f"(float[N,M,4] x) => (float[?,?,?] y) {{ {body} }}", 17)


def feeds(seed):
    numbers = np.random.default_rng(seed)
    return [{"x": numbers.standard_normal((n, m, 4), "f")} for n, m in ((2, 5), (1, 1), (6, 3))]


def edge_sizes(step):
    """Feeds by name, for a program of that one step."""
    sizes = [(13, 7), (2, 5), (1, 22), (1, 1)]
    # Reshape reads a size of 0 as "keep this dim", and TVM leaves the sum of nothing unwritten.
    sizes += [(0, 3), (2, 0)] * (step not in ("reshaped", "expanded"))
    numbers = np.random.default_rng(0)
    return {str(size): {"x": numbers.standard_normal((*size, 4), "f")} for size in sizes}
