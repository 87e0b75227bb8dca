"""onnxruntime."""

import copy
import ctypes
import functools
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, TensorProto, helper, numpy_helper

from pytest_tvm.core.case import Value, Values
from pytest_tvm.core.errors import foreign_errors
from pytest_tvm.models.graph import copy_of
from pytest_tvm.models.weights import extent_of, is_external
from pytest_tvm.models.wire import point_at

_NUMPY_TYPES = re.compile(r"\((float|float16|double|bool|string|u?int(8|16|32|64))[,)]")
#: onnxruntime takes a larger tensor only as a value of its own.
_MAX_MAPPED_BYTES = 2**31 - 1

ort.set_default_logger_severity(4)


def contrib_inputs(domain: str, op: str) -> list[str]:
    """The names of that operator's inputs. Only some builds of onnxruntime list their schemas."""
    listing = getattr(ort.capi.onnxruntime_pybind11_state, "get_all_operator_schema", None)
    schemas = listing() if listing else []
    found = [each for each in schemas if (each.domain, each.name) == (domain, op)]
    return [formal.name for schema in found[:1] for formal in schema.inputs]


class RefusalError(Exception):
    """onnxruntime cannot load the model, or rejects the inputs."""

    def __init__(self, error: Exception | str) -> None:
        text = " ".join(str(error).split())
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
        # Source paths and C++ signatures bury the reason.
        super().__init__(re.sub(r"\S+\.(cc|h):\d+ (.*?onnxruntime::.*?\)( const)? )?", "", text))


class Session:
    """A session that runs each node as written, unless `optimise` is set."""

    def __init__(
        self, model: ModelProto, *, optimise: bool = False, timed_threads: int = 0
    ) -> None:
        """With `timed_threads` it runs on that many, and keeps its memory as in production."""
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = bool(timed_threads)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._files: dict[Path, Any] = {}
        self._huge: list[Any] = []  # the session does not keep them alive
        model = self._map_weights(model, options)
        options.intra_op_num_threads = timed_threads or (
            int(os.environ.get("TVM_NUM_THREADS", 1)) if self._files else 1
        )
        with foreign_errors(RefusalError):
            self._session = ort.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        self._names = [output.name for output in self._session.get_outputs()]
        declared = (*self._session.get_inputs(), *self._session.get_outputs())
        self.speaks_numpy = all(_NUMPY_TYPES.search(value.type) for value in declared)

    def run(self, feed: Values) -> Values:
        with foreign_errors(RefusalError):
            if self.speaks_numpy:
                # A copy, since a BatchNormalization that trains writes into its inputs.
                outputs = self._session.run(None, copy.deepcopy(feed))
            else:
                raw = {name: _to_ort(value) for name, value in feed.items()}
                outputs = list(map(_from_ort, self._session.run_with_ort_values(None, raw)))
        return dict(zip(self._names, outputs, strict=True))

    def stopwatch(self, feed: Values) -> Callable[[], float]:
        """Each call runs the model twice, and gives the seconds of the second run."""
        run = functools.partial(self.run, feed)
        if self.speaks_numpy and all(isinstance(each, np.ndarray) for each in feed.values()):
            binding = self._session.io_binding()  # so that nothing is copied
            for name, array in feed.items():
                binding.bind_cpu_input(name, array.copy())
            for name in self._names:
                binding.bind_output(name)
            run = functools.partial(self._session.run_with_iobinding, binding)

        def time_a_run() -> float:
            with foreign_errors(RefusalError):
                run()
                began = time.perf_counter()
                run()
            return time.perf_counter() - began

        return time_a_run

    def _map_weights(self, model: ModelProto, options: Any) -> ModelProto:
        """Hand over the weights as mapped files: no copy, no 2 GB limit, no rule on links."""
        if not any(map(is_external, model.graph.initializer)):
            return model
        model = copy_of(model)
        for tensor in filter(is_external, model.graph.initializer):
            path, offset, length = extent_of(tensor)
            if path not in self._files:
                self._files[path] = np.memmap(path, np.uint8, mode="r")
            point_at(tensor, f"weights{list(self._files).index(path)}", offset, length)
            if length > _MAX_MAPPED_BYTES:
                data = self._files[path][offset : offset + length]
                # As plain integers, because numpy has no bfloat16 of its own.
                width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
                array = data.view(f"u{width}").reshape(tensor.dims)
                value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, tensor.data_type)
                self._huge.append(value)
                options.add_external_initializers([tensor.name], [value])
        files = list(self._files.values())
        options.add_external_initializers_from_files_in_memory(
            [f"weights{index}" for index in range(len(files))], files, [len(f) for f in files]
        )
        return model


def version() -> str:
    return str(ort.__version__)


def _to_ort(array: Value) -> Any:
    """bfloat16, float8 and int4 cross as raw bytes."""
    if not isinstance(array, np.ndarray):
        raise RefusalError("beside a type that numpy lacks, onnxruntime takes only tensors")
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), element)
    data = numpy_helper.from_array(array).raw_data
    if len(data) != value.tensor_size_in_bytes():
        raise RefusalError(f"cannot pass {array.dtype} to onnxruntime")
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _from_ort(value: Any) -> Value:
    if not value.is_tensor():
        raise RefusalError(f"cannot read {value.data_type()} from onnxruntime")
    if value.element_type() == TensorProto.STRING:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return numpy_helper.to_array(tensor)
