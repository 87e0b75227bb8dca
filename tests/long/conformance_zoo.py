"""ONNX's conformance cases, written out as a zoo: python tests/long/conformance_zoo.py FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def write_zoo(folder):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        if "_expanded" in case.name:
            continue
        place = folder / case.name.removeprefix("test_")
        place.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, place / "model.onnx")
        graph = case.model.graph
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = place / f"test_data_set_{number}"
            data.mkdir(exist_ok=True)
            for side, declared, values in (
                ("input", graph.input, inputs),
                ("output", graph.output, outputs),
            ):
                for index, (each, value) in enumerate(zip(declared, values, strict=False)):
                    message = as_proto(each, value)
                    (data / f"{side}_{index}.pb").write_bytes(message.SerializeToString())


def as_proto(declared, value):
    if isinstance(value, onnx.TensorProto):
        return value
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    return numpy_helper.from_array(np.asarray(value), declared.name)


if __name__ == "__main__":
    write_zoo(Path(sys.argv[1]))
