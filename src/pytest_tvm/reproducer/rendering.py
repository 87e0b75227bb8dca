"""The templates of a reproducer. They are not HTML, so each value is quoted by its caller."""

import functools
from typing import Any


@functools.cache
def _environment() -> Any:
    import jinja2  # a run without failures never needs it here

    return jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_tvm.reproducer"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **values: Any) -> str:
    return str(_environment().get_template(template).render(values))
