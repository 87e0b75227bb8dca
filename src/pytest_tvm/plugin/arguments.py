"""pytest's path arguments, --ignore and --ignore-glob, applied to a zoo."""

import fnmatch
import os
from collections import defaultdict
from pathlib import Path

import pytest

from pytest_tvm.core.errors import UsageError, suggest
from pytest_tvm.zoo.archives import is_archive_name
from pytest_tvm.zoo.plan import Model, Planned
from pytest_tvm.zoo.sources import is_source_name


def is_selector(argument: str) -> bool:
    """Whether it names a model, a case, an archive or a folder in one."""
    path = Path(argument.partition("::")[0])
    is_ours = is_source_name(path.name) or any(map(is_archive_name, path.parts))
    return is_ours and path.suffix != ".py" and not os.path.isdir(path)  # noqa: PTH112


def narrowed(planned: Planned, selectors: list[str], config: pytest.Config) -> Planned:
    """As with tests, an argument outranks an ignored folder above it."""

    def full(path: str) -> str:
        return os.path.normpath(config.invocation_params.dir / path)

    is_given = config.args_source is pytest.Config.ArgsSource.ARGS  # not testpaths
    folders = [full(argument) for argument in config.args if is_given]
    ignored = set(map(full, config.getoption("ignore") or ()))
    globs = list(map(full, config.getoption("ignore_glob") or ()))
    if not (selectors or folders or ignored or globs):
        return planned
    places = {model.file.label: _places(model, config) for model, _ in planned}
    under: dict[str, Planned] = defaultdict(list)
    for model, cases in planned:
        for place in places[model.file.label]:
            under[place].append((model, cases))

    def is_ignored(place: str) -> bool:
        return place in ignored or any(fnmatch.fnmatch(place, glob) for glob in globs)

    # A folder without models holds the project's own tests, and leaves the zoo alone.
    asked = [*selectors, *filter(under.__contains__, folders)]
    chosen: set[str] = set()
    for argument in asked or [str(config.rootpath)]:
        text, _, name = argument.partition("::") if argument in selectors else (argument, "", "")
        top = full(text)
        if top not in under:  # a pasted id starts at the root, whatever the current folder
            top = os.path.normpath(config.rootpath / text)
        found = [(m, c) for m, cases in under[top] for c in cases if name in ("", c.name)]
        if not found:
            known = (case.id for _, cases in planned for case in cases)
            raise UsageError(f"No case is called {argument!r}.{suggest(argument, known)}")
        named = {top, *map(str, Path(top).parents)}
        for model, case in found:
            if not any(map(is_ignored, places[model.file.label] - named)):
                chosen.add(case.id)
    kept = [(model, [case for case in cases if case.id in chosen]) for model, cases in planned]
    return [(model, cases) for model, cases in kept if cases]


def _places(model: Model, config: pytest.Config) -> set[str]:
    """Every path that names the model or a folder that holds it: by its id, and on disk."""
    paths = [config.rootpath / model.file.label, model.file.path]
    paths += [folder / rest for folder, rest in model.file.scopes[:1]]  # through its archive
    return {str(place) for path in paths for place in (path, *path.parents)}
