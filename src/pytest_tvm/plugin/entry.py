"""What pytest loads in every run. Nothing else is imported until a model is asked for."""

from typing import TYPE_CHECKING

import pytest

from pytest_tvm.plugin import declare, hookspecs, ini_file

if TYPE_CHECKING:
    from pytest_tvm.plugin.fixtures import TvmCase, TvmCheck
    from pytest_tvm.plugin.harness import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    declare.add_options(parser)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "tvm(models, **settings): a TVM case, or the cases that tvm_case runs over"
    )
    if not hasattr(config, "workerinput"):
        from pytest_tvm.plugin.controller import Controller

        config.pluginmanager.register(Controller(config), "tvm-controller")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if not hasattr(config, "workerinput"):
        ini_file.refuse_a_misled_search(config)
    for name in ("seconds", "ops"):
        if config.getoption(f"tvm_generate_{name}") is not None and not _has_graph_count(config):
            raise pytest.UsageError(f"--tvm-generate-{name} needs --tvm-generate=N.")
    if not declare.adds_cases(config):
        return
    if config.pluginmanager.hasplugin("dsession"):  # xdist's controller collects nothing
        from pytest_tvm.plugin.recorder import recorder_of

        recorder_of(config)
    else:
        from pytest_tvm.plugin.startup import start_early

        start_early(config)
        from pytest_tvm.plugin.zoo import ZooCollection

        config.pluginmanager.register(ZooCollection(_harness(config)), "tvm-zoo")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "tvm_case" in metafunc.fixturenames:
        from pytest_tvm.plugin.fixtures import parametrize

        parametrize(metafunc, _harness(metafunc.config))
    elif "tvm_check" in metafunc.fixturenames:
        _harness(metafunc.config)


@pytest.fixture
def tvm_case(request: pytest.FixtureRequest) -> "TvmCase":
    """Each case of the models in @pytest.mark.tvm or --tvm-models. Call its `run()`."""
    from pytest_tvm.plugin.fixtures import bind_case

    return bind_case(request, _harness(request.config))


# Hypothesis objects to fixtures of function scope.
@pytest.fixture(scope="session")
def tvm_check(pytestconfig: pytest.Config) -> "TvmCheck":
    """A function that checks a ModelProto, a path or ONNX text, and fails as a zoo case would."""
    from pytest_tvm.plugin.fixtures import TvmCheck

    return TvmCheck(_harness(pytestconfig))


def _has_graph_count(config: pytest.Config) -> bool:
    given = config.getoption("tvm_generate"), declare.ini_value(config, "tvm_generate")
    return given != (None, None)


def _harness(config: pytest.Config) -> "Harness":
    from pytest_tvm.plugin.harness import harness_of

    return harness_of(config)
