import pytest


def pytest_configure(config):
    # Here a zoo run with no other paths means the zoo alone, not the plugin's own tests too.
    has_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    if config.getoption("tvm_models", None) and not has_paths:
        config.args.clear()
    # A few of the plugin's own tests are long, and xdist's default gives them all to one worker.
    elif config.getoption("dist", None) == "load":
        config.option.dist = "worksteal"
