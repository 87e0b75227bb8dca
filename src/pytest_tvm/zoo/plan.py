"""From model files and layers of settings to cases."""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_tvm.core.case import Case, Limits, ShapeMode, Shapes, ShapeSet, SizeRange
from pytest_tvm.core.errors import InvalidModelError, UsageError, suggest
from pytest_tvm.core.result import Status
from pytest_tvm.core.rewrites import parse_rewrite, spelled
from pytest_tvm.models.files import file_stamp
from pytest_tvm.models.signature import Signature, signature_of
from pytest_tvm.zoo.downloads import own_layers, without_orders
from pytest_tvm.zoo.labels import UNREADABLE
from pytest_tvm.zoo.settings import SETTINGS_FILE, Layer, parse_range, parse_target
from pytest_tvm.zoo.sources import ModelFile

MAX_CASES = 200_000
#: As a value of `skip`, these are no reason for one.
_WORDS_FOR_FALSE = ("", "false", "no", "n", "off", "0", "none", "never")


@dataclass(frozen=True)
class Model:
    file: ModelFile
    #: None if the file is broken.
    signature: Signature | None
    #: Bytes on disk, with external data.
    size: int
    #: How its file and its external data were when they were read.
    stamps: tuple[tuple[Path, object], ...] = ()
    #: Its digest, if --tvm-cache knows it.
    known_digest: str = ""

    def has_changed(self) -> bool:
        return any(file_stamp(path) != stamp for path, stamp in self.stamps)

    def digest(self) -> str:
        """Of its files as they were read. Empty if they are broken, or have changed since."""
        if self.file.problem or self.has_changed():
            return ""
        if self.known_digest:
            return self.known_digest
        from pytest_tvm.models.loading import digest_of

        try:
            return digest_of(self.file.path)
        except (InvalidModelError, OSError):
            return ""


Planned = list[tuple[Model, list[Case]]]
#: Whole shapes, with the sizes to try and the ranges for the dims that they leave open.
_ShapeChoice = tuple[Shapes, dict[str, list[int]], dict[str, SizeRange]]


def read_model(file: ModelFile) -> Model:
    from pytest_tvm.models.loading import read_header
    from pytest_tvm.models.weights import byte_size, is_external, location_of

    if file.problem:
        return Model(file, None, 0)
    try:
        stamps = {file.path: file_stamp(file.path)}
        header = read_header(file.path)
        external = list(filter(is_external, header.graph.initializer))
        weights = sum(map(byte_size, external))
    except InvalidModelError as error:
        return Model(replace(file, problem=str(error)), None, 0)
    data_files = {file.path.parent / name for name in set(map(location_of, external))}
    stamps |= {path: file_stamp(path) for path in data_files}
    size = max(weights, file.path.stat().st_size)
    return Model(file, signature_of(header), size, tuple(stamps.items()))


def refuse_too_many(models: Iterable[tuple[Model, Sequence[Layer]]]) -> None:
    """Counts without planning. A dynamic case counts once for each shape set that it runs."""
    counts = {}
    for model, layers in models:
        if signature := model.signature:
            choices = _shape_choices(signature, layers)
            sets = sum(math.prod(map(len, sizes.values())) for _, sizes, _ in choices)
            axes: tuple[Sized, ...] = _axes(signature, layers)[1:]
            counts[model.file.label] = sets * math.prod(map(len, axes))
    if sum(counts.values()) > MAX_CASES:
        most = max(counts, key=counts.__getitem__)
        raise UsageError(
            f"The settings ask for {sum(counts.values()):,} cases, {counts[most]:,} of them for "
            f"{most}, and the limit is {MAX_CASES:,}. Dims, opsets, targets, pipelines and "
            "rewrites multiply: list fewer, or give whole shapes with --tvm-input-shapes."
        )


def setting_in(layers: Sequence[Layer], field: str, default: Any = None) -> Any:
    values = (getattr(layer.settings, field) for layer in reversed(layers))
    return next((value for value in values if value is not None), default)


def _axes(
    signature: Signature, layers: Sequence[Layer]
) -> tuple[list[ShapeMode], list[str], list[str], list[str], list[int | None]]:
    """The shape modes, pipelines, targets, rewrites and opsets, each without repeats."""
    modes: list[ShapeMode] = ["static"]
    if signature.is_symbolic:
        modes = [m for m in ("static", "dynamic") if m in setting_in(layers, "shape_modes", [m])]
    opsets = setting_in(layers, "opsets", ["native"])
    rewrites = setting_in(layers, "rewrites", ["none"])
    return (
        modes,
        list(dict.fromkeys(setting_in(layers, "pipelines", ["default"]))),
        list(dict.fromkeys(setting_in(layers, "targets", ["llvm"]))),
        list(dict.fromkeys(spelled(parse_rewrite(each)) for each in rewrites)),
        list(dict.fromkeys(None if o in ("native", signature.opset) else o for o in opsets)),
    )


def plan_cases(model: Model, layers: Sequence[Layer], base: dict[str, Any]) -> list[Case]:
    """`layers` come weakest first. `base` holds the Case fields that are the same for all."""
    layers, refusal = without_orders(model.file, layers)
    own, pick = own_layers(model.file, layers), functools.partial(setting_in, layers)
    signature = model.signature
    template = Case(label=model.file.label, path=model.file.path, name=UNREADABLE, **base)
    template = replace(template, address=model.file.address)
    if skip := _skip(own, layers):
        is_users = setting_in(own, "skip") is not None
        reason = skip if is_users else f"the downloaded {SETTINGS_FILE} skips it: {skip}"
        template = replace(template, settled=(Status.SKIPPED, reason), is_skipped_by_user=is_users)
    elif problem := model.file.problem or refusal:
        template = replace(template, settled=(Status.INVALID_MODEL, problem))
    if signature is None:
        return [replace(template, explore=0)]

    inputs = {n: s for layer in layers for n, s in layer.settings.inputs.items()}
    tolerances, own_tolerances = _tolerances(layers, signature), _tolerances(own, signature)
    template = replace(
        template,
        toolchain=replace(template.toolchain, device=pick("device", "local"), cc=pick("cc")),
        measure=pick("measure", template.measure),
        dump_ir=pick("dump_ir", template.dump_ir),
        slowdown=pick("slowdown", template.slowdown),
        seed=pick("seed", template.seed),
        tolerance=tolerances[0],
        limits=Limits(pick("timeout", template.limits.seconds), pick("memory")),
        inputs={name: s for name, s in inputs.items() if name in signature.inputs},
        output_tolerances=tolerances[1],
        own_tolerances=own_tolerances if own_tolerances != tolerances else None,
    )
    modes, pipelines, targets, rewrites, opsets = _axes(signature, layers)
    sets = _shape_sets(signature, layers)
    # One pipeline and target after another keeps the cases that can share a build together.
    cases = [
        replace(
            template,
            toolchain=replace(template.toolchain, pipeline=pipeline, target=target),
            rewrite=rewrite,
            shape_mode=mode,
            shape_sets=chosen,
            opset=opset,
            explore=0,
        )
        for pipeline in pipelines
        for target in targets
        for mode in modes
        for chosen in ([(each,) for each in sets] if mode == "static" else [tuple(sets)])
        for rewrite in rewrites
        for opset in opsets
    ]
    if template.explore:
        explored = replace(cases[0], explore=template.explore, explore_static="static" in modes)
        toolchains = dict.fromkeys(case.toolchain for case in cases)
        cases += [replace(explored, toolchain=each, shape_mode=modes[-1]) for each in toolchains]
    return list(_named(cases, signature))


def _skip(own: Sequence[Layer], layers: Sequence[Layer]) -> str | None:
    """The reason to skip a model. The user's word counts before a download's."""
    skip = setting_in(own, "skip", setting_in(layers, "skip", False))
    if str(skip).strip().casefold() in _WORDS_FOR_FALSE:
        return None
    return skip if isinstance(skip, str) else "skipped by its settings"


def _tolerances(
    layers: Sequence[Layer], signature: Signature
) -> tuple[float | None, dict[str, float]]:
    """The model's, and those of single outputs."""
    outputs = {n: s.tolerance for layer in layers for n, s in _outputs(layer, layers).items()}
    return setting_in(layers, "tolerance"), {
        name: share for name, share in outputs.items() if name in signature.outputs
    }


def _outputs(layer: Layer, layers: Sequence[Layer]) -> dict[str, Any]:
    """--tvm-tolerance outranks tvm-zoo.toml, also where that is more specific."""
    stronger = layers[layers.index(layer) + 1 :]
    is_outranked = any(s.folder is None and s.settings.tolerance is not None for s in stronger)
    return {} if is_outranked else layer.settings.outputs


def _usable(shapes: Shapes, signature: Signature) -> Shapes:
    present = {name: shape for name, shape in shapes.items() if name in signature.inputs}
    if any(signature.inputs[name].misfit(shape) for name, shape in present.items()):
        return {}
    return {name: shape for name, shape in present.items() if signature.inputs[name].is_symbolic}


def _shape_choices(signature: Signature, layers: Sequence[Layer]) -> Iterator[_ShapeChoice]:
    whole: list[Shapes] = [{}]
    dims: dict[str, list[int] | str] = {}
    overriding: set[str] = set()  # dims set by a stronger layer than the whole shapes
    for layer in layers:
        for name, sizes in layer.settings.dims.items():
            if name in signature.dims:
                dims[name] = [sizes] if isinstance(sizes, int) else sizes
                overriding.add(name)
        if usable := [s for raw in layer.settings.input_shapes if (s := _usable(raw, signature))]:
            whole, overriding = usable, set()
    for shapes in whole:
        decided = signature.sizes_in(shapes).keys() - overriding
        chosen = {n: dims[n] for n in signature.dims if n in dims and n not in decided}
        listed = {name: each for name, each in chosen.items() if isinstance(each, list)}
        ranges = {name: parse_range(each) for name, each in chosen.items() if isinstance(each, str)}
        # A whole shape would hold a dim with a range to one size, so it only lists its other dims.
        opened = {n: s for n, s in shapes.items() if ranges.keys() & signature.sizes_in({n: s})}
        others = {n: [min(s)] for n, s in signature.sizes_in(opened).items() if n not in ranges}
        yield {n: s for n, s in shapes.items() if n not in opened}, others | listed, ranges


def _shape_sets(signature: Signature, layers: Sequence[Layer]) -> list[ShapeSet]:
    sets: dict[str, ShapeSet] = {}
    for shapes, sizes, ranges in _shape_choices(signature, layers):
        for combination in itertools.product(*sizes.values()):
            chosen = dict(zip(sizes, combination, strict=True))
            whole = {n: _with_dims(signature, n, shapes, chosen) for n in shapes}
            each = ShapeSet(chosen, whole, ranges)
            sets.setdefault(repr((chosen, sorted(each.shapes.items()))), each)
    return list(sets.values())


def _with_dims(signature: Signature, name: str, shapes: Shapes, dims: dict[str, int]) -> list[int]:
    declared = signature.inputs[name].dims or shapes[name]
    pairs = zip(declared, shapes[name], strict=True)
    return [dims.get(dim, size) if isinstance(dim, str) else size for dim, size in pairs]


def _named(cases: list[Case], signature: Signature) -> Iterator[Case]:
    taken: set[str] = set()
    for case in cases:
        opset = case.opset or signature.opset
        parts = [f"opset{opset}" if opset else "native"]
        if case.shape_mode == "static" and case.shape_sets[0] and not case.explore:
            parts.append(_shapes_label(case.shape_sets[0]))
        parts.append("explore" if case.explore else case.shape_mode)
        if case.toolchain.target != "llvm":
            parts.append(_target_label(case.toolchain.target))
        if case.toolchain.pipeline != "default":
            parts.append(case.toolchain.pipeline.replace(":", "."))
        if case.rewrite != "none":
            parts.append(f"rewrite={case.rewrite.replace(':', '.')}")
        name = stem = "-".join(parts)
        for number in itertools.count(2):
            if name not in taken:
                break
            name = f"{stem}-{number}"
        taken.add(name)
        case = replace(case, name=name)
        yield replace(case, toolchain=case.toolchain.drawing(case.seed, case.id))


def _shapes_label(chosen: ShapeSet) -> str:
    parts = [f"{name}={size}" for name, size in (chosen.dims | chosen.ranges).items()]
    parts += [f"{name}={'x'.join(map(str, s)) or 'scalar'}" for name, s in chosen.shapes.items()]
    return _id_safe("-".join(parts))


def _target_label(text: str) -> str:
    target = parse_target(text)
    if isinstance(target, str):
        return _id_safe(target)
    rest = [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in target.items()]
    return _id_safe("-".join(sorted(rest, key=lambda p: (not p.startswith("kind="), p))))


def _id_safe(text: str) -> str:
    safe = re.sub(r"[^\w=.+-]+", "_", text.removeprefix("kind="))
    if len(safe) <= 80:
        return safe
    return f"{safe[:70]}.{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def unusable_setting(layer: Layer, models: Sequence[Model]) -> str | None:
    """What in a layer none of these models can use, if anything."""
    signatures = [model.signature for model in models if model.signature]
    if not signatures:
        return None
    settings = layer.settings
    inputs = [name for each in signatures for name in each.inputs]
    named = [
        ("dim", list(settings.dims), [dim for each in signatures for dim in each.dims]),
        ("input", [*settings.inputs, *(n for s in settings.input_shapes for n in s)], inputs),
        ("output", list(settings.outputs), [n for each in signatures for n in each.outputs]),
    ]
    for what, names, known in named:
        for name in names:
            if name not in known:
                hint = suggest(name, known) or f" There is no symbolic {what} at all."
                return f"{layer.origin}: no model has the {what} {name!r}.{hint}"
    for shapes in settings.input_shapes:
        for name, shape in shapes.items():
            misfits = [s.inputs[name].misfit(shape) for s in signatures if name in s.inputs]
            if all(misfits):
                return f"{layer.origin}: {misfits[0]}."
    return None


def refuse_unusable(layer: Layer, models: Sequence[Model]) -> None:
    if problem := unusable_setting(layer, models):
        raise UsageError(problem)


def settings_lines(model: str | Path, shapes: Shapes, inputs: dict[str, dict[str, Any]]) -> str:
    """A table to paste into the tvm-zoo.toml beside a model."""
    from pytest_tvm.core.toml import inline_table, quoted_key

    lines = [f"[models.{quoted_key(Path(model).name).as_string()}]"]
    if shapes:
        lines.append(f"input-shapes = [{inline_table(shapes).as_string()}]")
    for name, how in inputs.items():
        lines.append(f"inputs.{quoted_key(name).as_string()} = {inline_table(how).as_string()}")
    return "\n".join(lines)
