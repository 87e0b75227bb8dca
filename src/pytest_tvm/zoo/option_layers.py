"""Settings as they are typed on a command line, pytest's or pytest-tvm's."""

import re
from collections.abc import Callable
from typing import Any

from pytest_tvm.core.errors import UsageError
from pytest_tvm.zoo.settings import Layer, parse_dim, parse_shapes, to_settings


def split_words(values: list[str]) -> list[str]:
    return [word for value in values for word in re.split(r"[\s,]+", value) if word]


def _opsets(values: list[str]) -> list[int | str]:
    words = split_words(values)
    if bad := [word for word in words if word != "native" and not word.isdecimal()]:
        raise ValueError(f"{bad[0]!r} is neither native nor an opset's number")
    return [word if word == "native" else int(word) for word in words]


def _modes(values: list[str]) -> list[str]:
    modes = split_words([value.replace("both", "static,dynamic") for value in values])
    if bad := [mode for mode in modes if mode not in ("static", "dynamic")]:
        raise ValueError(f"{bad[0]!r} is neither static nor dynamic")
    return modes


def _dims(values: list[str]) -> dict[str, list[int] | str]:
    dims: dict[str, list[int] | str] = {}
    for name, sizes in map(parse_dim, values):
        earlier = dims.get(name, [])
        if isinstance(sizes, list) and isinstance(earlier, list):
            dims[name] = earlier + sizes
        elif earlier in ([], str(sizes)):
            dims[name] = str(sizes)
        else:
            raise ValueError(f"{name!r} comes twice. Give it either sizes or one range")
    return dims


#: option: (its key in tvm-zoo.toml, how to read it)
_SETTINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "opsets": ("opsets", _opsets),
    "dim": ("dims", _dims),
    "input-shapes": ("input-shapes", lambda values: [parse_shapes(v) for v in values]),
    "shape-modes": ("shape-modes", _modes),
    "target": ("targets", list),
    "pipeline": ("pipelines", list),
    "rewrite": ("rewrites", list),
    "device": ("device", str),
    "cc": ("cc", str),
    "measure": ("measure", bool),
    "dump-ir": ("dump-ir", bool),
    "slowdown": ("slowdown", float),
    "tolerance": ("tolerance", float),
    "seed": ("seed", int),
    "timeout": ("timeout", float),
    "memory": ("memory", float),
}


def option_layers(value_of: Callable[[str], Any], origin_of: Callable[[str], str]) -> list[Layer]:
    """One for each option, so that an error can name it. Whole shapes outrank dims."""
    layers = []
    for name, (key, parse) in _SETTINGS.items():
        value, origin = value_of(name), origin_of(name)
        if value is not None and value != []:
            try:
                layers.append(Layer(to_settings({key: parse(value)}, origin), origin))
            except ValueError as error:
                raise UsageError(f"{origin}: {error}.") from None
    return layers
