"""What a tvm-zoo.toml that came in an archive or from hf:// may set. A stranger wrote it."""

import glob
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from pytest_tvm.core.rewrites import parse_rewrite
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.archives import is_archive_name
from pytest_tvm.zoo.settings import SETTINGS_FILE, Layer, Settings, parse_target
from pytest_tvm.zoo.sources import ModelFile

#: These describe a processor. Others may name a library, a file or flags for a compiler, and
#: `mtriple` chooses the program that links.
_TARGET_OPTIONS = ("mcpu", "mattr", "mabi", "mfloat-abi", "num-cores", "arch")
_WORD = re.compile(r"[+-]?\w[\w.+-]*")
_KIND_OR_TAG = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def _is_plain_target(text: str) -> bool:
    target = parse_target(text)
    options = {"kind": target} if isinstance(target, str) else dict(target)
    return bool(_KIND_OR_TAG.fullmatch(str(options.pop("kind", "")))) and all(
        name in _TARGET_OPTIONS and _WORD.fullmatch(str(word))
        for name, value in options.items()
        for word in (value if isinstance(value, list) else [value])
    )


def _is_built_in_rewrite(text: str) -> bool:
    return not any(step.is_users for step in parse_rewrite(text))


#: The fields of `Settings` that a download may set. One that is in neither table is refused.
_HARMLESS = (
    *("opsets", "dims", "input_shapes", "shape_modes", "inputs", "outputs", "seed"),
    *("tolerance", "measure", "slowdown", "timeout", "memory", "skip", "dump_ir"),
)
_HARMLESS_IF_EACH: dict[str, Callable[[str], bool]] = {
    "targets": _is_plain_target,
    "pipelines": lambda name: not Toolchain(name).is_users,
    "rewrites": _is_built_in_rewrite,
}


def own_layers(file: ModelFile, layers: Sequence[Layer]) -> list[Layer]:
    """Those that the user wrote."""
    return [layer for layer in layers if not file.came_with(layer.folder)]


def without_orders(file: ModelFile, layers: Sequence[Layer]) -> tuple[list[Layer], str | None]:
    """The layers without what a download may not set, and why the model is refused, if it is.

    A key that the user has set too is no reason to refuse: their value counts.
    """
    if not file.downloads:
        return list(layers), None
    own = own_layers(file, layers)
    asked = _set_in([layer for layer in layers if layer not in own])
    orders = {field: value for field, value in asked.items() if not _is_harmless(field, value)}
    unset = {field: getattr(Settings(), field) for field in orders}
    kept = [
        layer
        if layer in own
        else replace(layer, settings=msgspec.structs.replace(layer.settings, **unset))
        for layer in layers
    ]
    refused = {field: value for field, value in orders.items() if field not in _set_in(own)}
    return kept, _refusal(file, refused) if refused else None


def _set_in(layers: Sequence[Layer]) -> dict[str, Any]:
    """The strongest value of each field that is set."""
    return {
        field: value
        for layer in layers
        for field, value in msgspec.structs.asdict(layer.settings).items()
        if value not in (None, {}, [])
    }


def _is_harmless(field: str, value: Any) -> bool:
    allows = _HARMLESS_IF_EACH.get(field)
    return all(map(allows, value)) if allows else field in _HARMLESS


def _refusal(file: ModelFile, refused: dict[str, Any]) -> str:
    import tomlkit  # slow to import

    from pytest_tvm.core.toml import quoted_key

    # The path from the user's nearest folder. With "**/", it matches from each one above too.
    path = next(rest for folder, rest in reversed(file.scopes) if not file.came_with(folder))
    values = {field.replace("_", "-"): value for field, value in refused.items()}
    is_local_archive = is_archive_name(path.partition("/")[0])
    where = "beside the archive" if is_local_archive else "in the current folder"
    return (
        f"The downloaded {SETTINGS_FILE} sets {', '.join(values)}, and a download may not run a "
        "program, import a module or name an address.\n"
        f"If you trust these lines, put them in your own {SETTINGS_FILE}, {where} or above:\n"
        f"[models.{quoted_key('**/' + glob.escape(path)).as_string()}]\n"
        + tomlkit.dumps(msgspec.to_builtins(values)).rstrip()
    )
