"""The models of one run, read once, with their cases."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_tvm.core.errors import SourceError
from pytest_tvm.core.result import Status
from pytest_tvm.zoo.labels import is_under
from pytest_tvm.zoo.plan import (
    Model,
    Planned,
    plan_cases,
    read_model,
    refuse_too_many,
    unusable_setting,
)
from pytest_tvm.zoo.settings import Layer, SettingsFiles
from pytest_tvm.zoo.sources import ModelFile, find_models


@dataclass(frozen=True)
class Zoo:
    """What one list of sources holds."""

    #: The labels of the sources.
    roots: list[str]
    models: list[Model]


class Catalog:
    """Finds and plans models, reading each source and settings file once."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._settings = SettingsFiles()
        self._found: dict[tuple[str, str | None], tuple[str, list[Model]]] = {}
        #: Such as tables in tvm-zoo.toml that match no model.
        self.warnings: list[str] = []

    def find(
        self,
        sources: Sequence[str],
        labels: dict[str, str],
        start: Path,
        read: Callable[[ModelFile], Model] = read_model,
    ) -> Zoo:
        roots = []
        models: dict[str, Model] = {}
        for source in sources:
            key = (source, labels.get(source))
            if key not in self._found:
                root, files = find_models(*key, start, self._scratch, self.warnings)
                self._found[key] = root, [read(file) for file in files]
            root, found = self._found[key]
            roots.append(root)
            for model in found:
                _refuse_clash(models.setdefault(model.file.label, model).file, model.file)
        return Zoo(roots, [models[label] for label in sorted(models)])

    def plan(
        self, zoo: Zoo, below: Sequence[Layer], above: Sequence[Layer], base: dict[str, Any]
    ) -> Planned:
        """`below` and `above` are the layers that are weaker and stronger than tvm-zoo.toml."""
        tables = {model.file.label: self._settings.layers_for(model.file) for model in zoo.models}
        refuse_too_many((m, [*below, *tables[m.file.label], *above]) for m in zoo.models)
        matched: dict[Layer, list[Model]] = {}
        for model in zoo.models:
            for layer in tables[model.file.label]:
                matched.setdefault(layer, []).append(model)
        searched = _searched_folders(zoo)
        # A key outside what was searched may be meant for models that are not in this run too.
        problems = {
            layer: unusable_setting(layer, models)
            for layer, models in matched.items()
            if layer.folder in searched or (layer.folder, layer.glob) in models[0].file.scopes
        }
        self.warnings += [
            f"{layer.origin} matches no model."
            for layer in self._settings.all_layers()
            if layer.folder in searched and layer not in matched
        ]
        planned = []
        for model in zoo.models:
            layers = tables[model.file.label]
            cases = plan_cases(model, [*below, *layers, *above], base)
            if problem := next(filter(None, map(problems.get, layers)), None):
                verdict = (Status.INVALID_MODEL, problem)
                cases = [replace(case, settled=case.settled or verdict) for case in cases]
            planned.append((model, cases))
        return planned


def _refuse_clash(first: ModelFile, second: ModelFile) -> None:
    if first is not second and os.path.realpath(first.path) != os.path.realpath(second.path):
        raise SourceError(
            f"{first.path} and {second.path} would both have the id "
            f"{first.label}. Rename one, or run them apart and compare with `pytest-tvm diff`."
        )


def _searched_folders(zoo: Zoo) -> set[Path]:
    folders: set[Path] = set()
    for model in zoo.models:
        label = model.file.label
        root = min((r for r in zoo.roots if is_under(label, r)), key=len)
        depth = label.count("/") - (root.count("/") if root != "." else -1)
        folders.update(folder for folder, rest in model.file.scopes if rest.count("/") < depth)
    return folders
