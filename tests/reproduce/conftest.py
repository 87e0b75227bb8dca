import pytest
from harness_kit import case_of

from pytest_tvm.engine.investigation import Investigation


@pytest.fixture
def investigate(checker, tmp_path):
    def start(graph, *args, **settings):
        case = case_of(tmp_path, graph, *args, **settings)
        return Investigation(checker, case, checker.examine(case), tmp_path, lambda text: None)

    return start
