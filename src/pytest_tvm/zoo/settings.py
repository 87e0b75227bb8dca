"""Settings for models, from options, ini, tvm-zoo.toml or the marker. All have one layout."""

import json
import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pytest_tvm.core.case import InputSetting, ShapeMode, Shapes, SizeRange
from pytest_tvm.core.device import parse_device
from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.core.pipelines import BUILT_IN_PIPELINES
from pytest_tvm.core.rewrites import parse_rewrite
from pytest_tvm.core.stock.lists import DRAWN, parse_passes
from pytest_tvm.core.text import decode_text, printable
from pytest_tvm.zoo.globs import GlobIndex

if TYPE_CHECKING:
    from pytest_tvm.zoo.sources import ModelFile

SETTINGS_FILE = "tvm-zoo.toml"

Size = Annotated[int, Meta(ge=0, lt=2**62)]
Tolerance = Annotated[float, Meta(ge=0, le=1e9)]
Limit = Annotated[float, Meta(gt=0, le=1e9)]
_Opset = Annotated[int, Meta(ge=1)] | Literal["native"]
_NOT_EMPTY = Meta(min_length=1)
#: Shown where a key's value has the wrong form.
_EXAMPLES = {
    "opsets": '["native", 17]',
    "dims": '{ N = [1, 4], past = "0..2048" }',
    "input-shapes": "[{ data = [1, 3, 224, 224] }]",
    "shape-modes": '["static", "dynamic"]',
    "targets": '["llvm"]',
    "pipelines": '["default", "fused"]',
    "rewrites": '["none", "fold"]',
    "device": '"rpc://board:9090"',
    "cc": '"aarch64-linux-gnu-g++"',
    "measure": "true",
    "dump-ir": "true",
    "slowdown": "2",
    "tolerance": "1e-3",
    "seed": "1",
    "timeout": "600",
    "memory": "8",
    "inputs": "{ ids = { range = [0, 256] } }",
    "outputs": "{ logits = { tolerance = 1e-3 } }",
    "skip": '"needs 40 GB"',
}
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*\.\.\s*([0-9]{1,18})?\s*")
_PIPELINE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


class OutputSetting(Struct, frozen=True, forbid_unknown_fields=True):
    tolerance: Tolerance


class Settings(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """None and empty mean "not set here"."""

    opsets: Annotated[list[_Opset], _NOT_EMPTY] | None = None
    dims: dict[str, Size | Annotated[list[Size], _NOT_EMPTY] | str] = {}
    input_shapes: list[dict[str, list[Size]]] = []
    shape_modes: Annotated[list[ShapeMode], _NOT_EMPTY] | None = None
    targets: Annotated[list[str], _NOT_EMPTY] | None = None
    pipelines: Annotated[list[str], _NOT_EMPTY] | None = None
    rewrites: Annotated[list[str], _NOT_EMPTY] | None = None
    device: str | None = None
    cc: Annotated[str, _NOT_EMPTY] | None = None
    measure: bool | None = None
    dump_ir: bool | None = None
    slowdown: Annotated[float, Meta(gt=1, le=1e9)] | None = None
    tolerance: Tolerance | None = None
    seed: Annotated[int, Meta(ge=0)] | None = None
    timeout: Limit | None = None
    memory: Limit | None = None
    inputs: dict[str, InputSetting] = {}
    outputs: dict[str, OutputSetting] = {}
    skip: str | bool | None = None

    def __post_init__(self) -> None:
        for sizes in self.dims.values():
            if isinstance(sizes, str):
                parse_range(sizes)
        for target in self.targets or ():
            parse_target(target)
        if self.device is not None:
            parse_device(self.device)
        for rewrite in self.rewrites or ():
            parse_rewrite(rewrite)
        for pipeline in self.pipelines or ():
            if pipeline not in (*BUILT_IN_PIPELINES, DRAWN) and not _PIPELINE.fullmatch(pipeline):
                parse_passes(pipeline)


@dataclass(frozen=True, eq=False)
class Layer:
    """Settings, and where they were written."""

    settings: Settings
    origin: str
    #: For a table in tvm-zoo.toml: the file's folder and the table's key.
    folder: Path | None = None
    glob: str = ""


def to_settings(raw: Any, origin: str) -> Settings:
    if isinstance(raw, dict):
        _refuse_unknown_keys(raw, Settings, origin)
        for key, layout in (("inputs", InputSetting), ("outputs", OutputSetting)):
            for name, table in raw[key].items() if isinstance(raw.get(key), dict) else ():
                _refuse_unknown_keys(table, layout, f"{origin}, {key}.{name}")
    try:
        return msgspec.convert(raw, Settings)
    except msgspec.ValidationError as error:
        reason, _, where = str(error).partition(" - at `$.")
    key = re.split(r"[\[.`]", where)[0]
    # An option has a syntax of its own, and its name is in `origin` already.
    if key in _EXAMPLES and not origin.startswith(("--", "ini ")):
        reason = f"{key}: {reason}. For example: {key} = {_EXAMPLES[key]}"
    raise UsageError(f"{origin}: {reason}{'' if reason.endswith('?') else '.'}")


def _refuse_unknown_keys(table: Any, layout: type[Struct], origin: str) -> None:
    known = layout.__struct_encode_fields__
    for key in table if isinstance(table, dict) else ():
        if key in ("onnx", "onnxtxt"):
            raise UsageError(f'{origin}: a name with a dot needs quotes: [models."name.{key}"].')
        if key not in known:
            raise UsageError(f"{origin}: unknown key {key!r}.{suggest(str(key), known)}")


class SettingsFiles:
    """Reads each tvm-zoo.toml once."""

    def __init__(self) -> None:
        self._layers: dict[Path, tuple[list[Layer], GlobIndex]] = {}

    def layers_for(self, file: "ModelFile") -> list[Layer]:
        """The tables that match a model, weakest first."""
        found: list[Layer] = []
        for folder, relative in file.scopes:
            if folder not in self._layers:
                path = folder / SETTINGS_FILE
                layers = read_settings_file(path) if path.is_file() else []
                self._layers[folder] = layers, GlobIndex([layer.glob for layer in layers])
            layers, index = self._layers[folder]
            found += [layers[number] for number in index.matching(relative)]
        return found

    def all_layers(self) -> list[Layer]:
        return [layer for layers, _ in self._layers.values() for layer in layers]


def read_settings_file(path: Path) -> list[Layer]:
    try:
        text = decode_text(path.read_bytes())
        document = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        # The line shows what an editor hides, such as a no-break space from a web page.
        at = re.search(r"at line (\d+)", str(error))
        line = printable(text.split("\n")[int(at[1]) - 1]) if at else ""
        raise UsageError(f"{path} is not valid TOML: {error}.\n  {line}".rstrip()) from None
    tables = document.pop("models", {})
    if document or not isinstance(tables, dict):
        raise UsageError(
            f"{path}: unknown key {next(iter(document), 'models')!r}. "
            'Settings go in tables such as [models."*.onnx"].'
        )
    layers = []
    for glob, table in tables.items():
        origin = f'{path} [models."{glob}"]'
        layers.append(Layer(to_settings(table, origin), origin, path.parent, glob))
    return layers


def parse_range(text: str) -> SizeRange:
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"{text!r} is not a range for a dim, such as 0..2048, or 1.. with no end")
    low, high = int(match[1]), int(match[2]) if match[2] else None
    if high is not None and high < low:
        raise ValueError(
            f"the range {text!r} leaves its dim no size. Put the smaller size first: {high}..{low}"
        )
    return SizeRange(low, high)


def parse_dim(text: str) -> tuple[str, list[int] | SizeRange]:
    name, _, sizes = text.rpartition("=")
    if name.strip() and _RANGE.fullmatch(sizes):
        return name.strip(), parse_range(sizes)
    if not name.strip() or not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*", sizes):
        raise ValueError(
            f"{text!r} is not of the form NAME=SIZE[,SIZE…] or NAME=LOW..HIGH, "
            "such as N=1,4 or past=0..2048"
        )
    return name.strip(), _sizes(sizes)


def parse_shapes(text: str) -> Shapes:
    """The old tvmc syntax: "data:[1,3,224,224] mask:[1,8]"."""
    shapes: Shapes = {}
    entry = re.compile(r"[\s,]*([^\s,].*?)\s*:\s*\[([^\[\]]*)\][\s,]*")
    at = 0
    while at < len(text) or not shapes:
        match = entry.match(text, at)
        if not match or not re.fullmatch(r"\s*([0-9]+\s*(,\s*[0-9]+\s*)*)?", match[2]):
            raise ValueError(
                f'{text!r} is not of the form "data:[1,3,224,224] mask:[1,8]" with whole sizes'
            )
        if match[1] in shapes:
            raise ValueError(f"{match[1]!r} comes twice; repeat the option for another shape set")
        shapes[match[1]] = _sizes(match[2])
        at = match.end()
    return shapes


def _sizes(text: str) -> list[int]:
    """Nobody writes 24 as 024, so the comma before it was meant to group digits."""
    if grouped := re.search(r"[0-9]+\s*,\s*0[0-9]{2}\b", text):
        joined = re.sub(r"\D", "", grouped[0])
        raise ValueError(
            f"{grouped[0]!r} would be two sizes, since a comma separates sizes. "
            f"For one, write {joined} without a thousands separator"
        )
    return [int(size) for size in re.findall("[0-9]+", text)]


def parse_target(text: str) -> str | dict[str, Any]:
    """A name as it is; JSON and the old "llvm -mcpu=…" spelling as the dict TVM wants."""
    if text.lstrip().startswith("{"):
        try:
            return dict(json.loads(text))
        except ValueError as error:
            raise ValueError(f"the target {text!r} is not valid JSON: {error}") from None
    try:
        kind, *flags = shlex.split(text)
    except ValueError:  # an open quote, or no word at all
        kind, flags = "", []
    if not re.match(r"\w", kind) or not all(re.match(r"--?\w", flag) for flag in flags):
        raise ValueError(f'the target {text!r} is not a name, JSON or like "llvm -mcpu=skylake"')
    target: dict[str, Any] = {"kind": kind}
    for flag in flags:
        key, has_value, value = flag.lstrip("-").partition("=")
        if key in ("mattr", "keys", "libs", "cl-opt"):
            target[key] = value.split(",")
        else:
            target[key] = (int(value) if value.isdecimal() else value) if has_value else True
    return target if flags else kind
