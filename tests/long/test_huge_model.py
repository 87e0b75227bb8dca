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
