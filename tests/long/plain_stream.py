"""Streams audio through Silero's voice detector, with TVM and onnxruntime alone.

python plain_stream.py ORIGINAL ADAPTED. Each feeds its own state back. For each sample rate it
prints the worst error of the probability and of the state, and how far the probability swings.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

CHUNKS = 50
#: As Silero calls it: the new samples in a chunk, and those repeated from the one before.
WINDOWS = {8000: (256, 32), 16000: (512, 64)}


def audio(rate, length):
    """Something like a vowel that comes and goes, over faint noise."""
    time = np.arange(length) / rate
    phase = 2 * np.pi * np.cumsum(130 + 25 * np.sin(9 * time)) / rate
    formants = {
        n: sum(np.exp(-(((130 * n - f) / 150) ** 2)) for f in (700, 1200)) for n in range(25)
    }
    voice = sum(weight * np.sin(n * phase) for n, weight in formants.items())
    noise = np.random.default_rng(rate).standard_normal(length)
    return np.float32([0.1 * voice * np.maximum(np.sin(8 * time), 0) + 0.002 * noise])


def stream(run, rate):
    new, context = WINDOWS[rate]
    samples = audio(rate, context + CHUNKS * new)
    state, steps = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, CHUNKS * new, new):
        chunk = samples[:, start : start + context + new]
        probability, state = run({"input": chunk, "state": state, "sr": np.array(rate, np.int64)})
        steps.append((probability, state))
    return map(np.stack, zip(*steps, strict=True))


def main(original, adapted):
    session, model = onnxruntime.InferenceSession(original), onnx.load(adapted)
    machine = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())

    def in_tvm(feed):
        arguments = (tvm.runtime.tensor(feed[each.name]) for each in model.graph.input)
        return [each.numpy() for each in machine["main"](*arguments)]

    found = {}
    for rate in WINDOWS:
        wanted, wanted_states = stream(lambda feed: session.run(None, feed), rate)
        got, states = stream(in_tvm, rate)
        assert (got.shape, states.shape) == (wanted.shape, wanted_states.shape)
        found[rate] = {
            "probability": float(np.abs(got - wanted).max()),
            "state": float(np.abs(states - wanted_states).max() / np.abs(wanted_states).max()),
            "swing": float(np.ptp(wanted)),
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
