"""Operators that slide a window: pools, and the short-time Fourier transform."""

import numpy as np

from pytest_tvm.rewrites.lowering import Builder, NoFormError, Outputs


def explicit_pads(build: Builder) -> Outputs | None:
    """TVM works out a pool's SAME only for fixed sizes, and in MaxPool not always rightly."""
    op_type, mode = build.node.op_type, build.attribute("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return None
    (x,) = build.inputs(1)
    sizes = build.dims(x)[2:]
    ones = [1] * len(sizes)
    kernel = build.attribute("kernel_shape")
    strides, dilations = build.attribute("strides", ones), build.attribute("dilations", ones)
    if all(isinstance(size, int) for size in sizes):
        is_uneven = any(int(size) % stride for size, stride in zip(sizes, strides, strict=True))
        is_miscounted = op_type == "MaxPool" and mode == "SAME_LOWER" and is_uneven
        if not is_miscounted:
            return None
    totals = []
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        size = 1 if stride == 1 else build.size(x, axis + 2, "the size of a strided axis")
        totals.append(max((int(width) - 1) * dilation - (size - 1) % stride, 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    pads = more + less if mode == "SAME_LOWER" else less + more
    settings = build.settings("auto_pad", "pads", "ceil_mode")
    return [build.op(op_type, *build.inputs(), pads=pads, **settings)]


def stft(build: Builder) -> Outputs:
    """A convolution with a cosine and a sine for each frequency."""
    op, (signal, step, window, length) = build.op, build.inputs(4)
    dims = build.dims(signal)
    if dims[2:] not in ([], [1]):
        raise NoFormError("its signal is not known to be real")
    if window is None:
        size = build.fixed(length, "its frame length").item()
    else:
        size = build.size(window, 0, "the window's length")
    bins = size // 2 + 1 if build.attribute("onesided", 1) else size
    angles = 2 * np.pi / size * np.outer(range(bins), range(size))
    waves = np.stack([np.cos(angles), -np.sin(angles)], 1).reshape(2 * bins, 1, size)
    kernels = build.constant(waves.astype(build.float_type.numpy()))
    if window is not None:
        kernels = op("Mul", kernels, window)
    rows = (
        op("Transpose", signal, perm=[0, 2, 1]) if dims[2:] else op("Unsqueeze", signal, axes=[1])
    )
    spectra = op("Conv", rows, kernels, strides=[build.fixed(step, "its frame step").item()])
    return [op("Reshape", op("Transpose", spectra, perm=[0, 2, 1]), shape=[0, 0, bins, 2])]
