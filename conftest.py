import pytest


def pytest_configure(config):
    # Here a zoo or generated graphs with no other paths mean those alone, not our own tests too.
    has_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    adds_cases = config.getoption("tvm_models", None) or config.getoption("tvm_generate", None)
    if adds_cases and not has_paths:
        config.args.clear()
    # A few of the plugin's own tests are long, and xdist's default gives them all to one worker.
    elif config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"
