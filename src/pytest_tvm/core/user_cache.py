"""Where what is costly to make is kept between runs, such as installed TVM releases."""

from pathlib import Path

from platformdirs.unix import Unix


def user_cache() -> Path:
    """~/.cache/pytest-tvm on every system, or its like under XDG_CACHE_HOME."""
    return Unix("pytest-tvm").user_cache_path
