"""Generates greedily from an empty cache, with TVM and onnxruntime alone.

python plain_generate.py ORIGINAL ADAPTED. It prints each one's tokens, and the worst relative
error of the logits. A decoder without a cache is given the whole text at each step.
"""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

TOKENS = 16
#: The second generation meets what the first has left in memory. Its second row is left-padded.
PROMPTS = [
    ([[40, 101, 7, 223, 19]], [[1] * 5]),
    ([[12, 250, 33], [0, 88, 64]], [[1, 1, 1], [0, 1, 1]]),
]


def generate(run, declared, prompt, mask):
    """The new tokens, and the logits from which each was chosen."""
    ids, mask, steps = np.int64(prompt), np.int64(mask), []
    cache = {
        each.name: np.zeros((len(ids), each.shape[1], 0, each.shape[3]), np.float32)
        for each in declared
        if each.name.startswith("past")
    }
    for _ in range(TOKENS):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        known = {"input_ids": ids, "attention_mask": mask, "position_ids": positions} | cache
        logits, *present = run({each.name: known[each.name].copy() for each in declared})
        steps.append(logits[:, -1])
        cache, chosen = dict(zip(cache, present, strict=True)), logits[:, -1:].argmax(2)
        ids = chosen if cache else np.hstack([ids, chosen])
        mask = np.hstack([mask, np.ones_like(chosen)])
    return np.stack(steps, 1).argmax(2).tolist(), np.stack(steps, 1)


def main(original, adapted):
    session = onnxruntime.InferenceSession(original)
    machine = relax.VirtualMachine(tvm.compile(from_onnx(onnx.load(adapted)), "llvm"), tvm.cpu())

    def in_tvm(feed):
        results = machine["main"](*map(tvm.runtime.tensor, feed.values()))
        return [each.numpy() for each in (results if session.get_outputs()[1:] else [results])]

    found = {"onnxruntime": [], "tvm": [], "errors": []}
    for prompt in PROMPTS:
        wanted, right = generate(lambda f: session.run(None, f), session.get_inputs(), *prompt)
        got, logits = generate(in_tvm, session.get_inputs(), *prompt)
        found["onnxruntime"] += wanted
        found["tvm"] += got
        found["errors"].append(float(np.abs(logits - right).max() / np.abs(right).max()))
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
