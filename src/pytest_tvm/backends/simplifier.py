"""Other people's simplifiers: onnxslim, from the simplify extra, and onnxruntime's optimiser."""

import importlib.util
import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import ModelProto

from pytest_tvm.core.errors import RewriteError, foreign_errors


def simplified(model: ModelProto) -> ModelProto:
    if not importlib.util.find_spec("onnxslim"):
        raise RewriteError('it needs the simplify extra: pip install "pytest-tvm[simplify]"')
    import onnxslim

    with foreign_errors(RewriteError):
        result: ModelProto = onnxslim.slim(model)
    return result


def optimized(model: ModelProto) -> ModelProto:
    """The basic level writes standard operators only. Files lift the limit of 2 GB."""
    with tempfile.TemporaryDirectory() as folder:
        given, saved = Path(folder, "given.onnx"), Path(folder, "saved.onnx")
        onnx.save(model, given, save_as_external_data=True, location="given.data")
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.intra_op_num_threads = 1
        options.optimized_model_filepath = str(saved)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "saved.data"
        )
        with foreign_errors(RewriteError):
            ort.InferenceSession(given, options, providers=["CPUExecutionProvider"])
            result = onnx.load(saved)
    # It lists every domain that it knows.
    domains = {each.domain for each in model.opset_import}
    imports = [each for each in result.opset_import if each.domain in domains]
    result.ClearField("opset_import")
    result.opset_import.extend(imports)
    return result
