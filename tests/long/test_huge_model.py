"""External data above protobuf's limit of 2 GB. It needs about 11 GB of memory."""

import numpy as np
import pytest
from harness_kit import proto
from onnx import TensorProto

ROWS, WIDTH = 140_000, 4096


@pytest.mark.parametrize("first_rows", [ROWS // 2, ROWS - 2], ids=["in-all", "in-one-tensor"])
def test_weights_above_2_gb(project, first_rows):
    model = proto(f"""(int64[1] first, int64[1] last) => (float[2,{WIDTH}] y) {{
      p = Gather (a, first)
      q = Gather (b, last)
      y = Concat <axis = 0> (p, q) }}""")
    row = np.linspace(1, 2, WIDTH, dtype=np.float32)
    for name, start, rows in (("a", 0, first_rows), ("b", first_rows, ROWS - first_rows)):
        table = model.graph.initializer.add(name=name, dims=[rows, WIDTH])
        table.data_type, table.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        table.external_data.add(key="location", value="w.data")
        table.external_data.add(key="offset", value=str(start * row.nbytes))
    (project.zoo / "huge.onnx").write_bytes(model.SerializeToString())
    # The file is sparse: only its first row and its last, which lies past 2 GiB, are written.
    with (project.zoo / "w.data").open("wb") as file:
        file.write(row.tobytes())
        assert file.seek((ROWS - 1) * row.nbytes) > 2**31
        file.write((-row).tobytes())
    project.pytester.makepyfile(f"""
        import numpy as np

        def test_rows(tvm_case):
            result = tvm_case.run({{"first": [0], "last": [{ROWS - first_rows - 1}]}})
            assert result.status == "passed", result.message
            row = np.linspace(1, 2, {WIDTH}, dtype=np.float32)
            assert np.array_equal(result.actual["y"], [row, -row])
    """)

    project.run().assert_outcomes(passed=2)  # the zoo case, and the test above


def test_one_bfloat16_tensor_above_2_gb_has_a_reference(lab):
    rows = 2 * ROWS
    graph = f"(int64[1] i) => (float[1,{WIDTH}] y) {{ p = Gather (a, i)  y = Cast <to = 1> (p) }}"
    model = proto(graph)
    table = model.graph.initializer.add(name="a", dims=[rows, WIDTH])
    table.data_type, table.data_location = TensorProto.BFLOAT16, TensorProto.EXTERNAL
    table.external_data.add(key="location", value="w.data")
    (lab.folder / "huge.onnx").write_bytes(model.SerializeToString())
    with (lab.folder / "w.data").open("wb") as file:
        file.seek((rows - 1) * WIDTH * 2)
        file.write(np.full(WIDTH, 0x3F80, np.uint16).tobytes())  # ones
    verdict = lab.check(lab.folder / "huge.onnx", feeds=({"i": np.array([rows - 1])},))
    sample = verdict.finding.sample if verdict.finding else verdict.runs[0][0]
    assert (sample.source, sample.expected["y"].min()) == ("onnxruntime", 1)
