"""From what the user named to the models to adapt, each with its one case."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pytest_tvm.core.case import Case
from pytest_tvm.core.errors import SourceError, UsageError
from pytest_tvm.core.text import Progress
from pytest_tvm.core.toolchain import Toolchain
from pytest_tvm.zoo.catalog import Catalog
from pytest_tvm.zoo.labels import is_hub_source, is_under, label_sources, local_path
from pytest_tvm.zoo.plan import refuse_unusable
from pytest_tvm.zoo.settings import Layer, Settings

#: What tvm-zoo.toml may multiply a model's cases by does not apply here.
_ONE_CASE = Settings(
    opsets=["native"], shape_modes=["dynamic"], pipelines=["default"], rewrites=["none"]
)


@dataclass(frozen=True)
class Task:
    """One model to adapt."""

    case: Case
    #: As the user typed it. It may be a folder or an archive.
    given: str
    #: The model's path in that. Empty if that is the model itself.
    inner: tuple[str, ...]
    #: Its path from the folder that holds all the sources, or from the one source.
    place: PurePosixPath

    @property
    def name(self) -> str:
        return "/".join([self.given.rstrip("/"), *self.inner])

    @property
    def source(self) -> str:
        """What --tvm-models takes for it: for a model in an archive, what holds that."""
        return self.name if self._is_plain_file else self.given

    @property
    def origin(self) -> str:
        """The model's path, however it was typed."""
        if is_hub_source(self.given):
            return self.name
        given = local_path(self.given, Path.cwd())
        path, inner = (self.case.path, ()) if self._is_plain_file else (given, self.inner)
        return str(path.parent.resolve().joinpath(path.name, *inner))

    @property
    def _is_plain_file(self) -> bool:
        return self.case.path.is_relative_to(local_path(self.given, Path.cwd()))


def only_task(
    sources: Sequence[str], options: Sequence[Layer], scratch: Path, warn: Progress
) -> Task:
    """A model that is named alone is adapted even if its settings skip it."""
    tasks = find_tasks(sources, [Layer(Settings(skip=False), "adapt"), *options], scratch, warn)
    if len(tasks) != 1:
        raise UsageError(
            f"{' '.join(sources)} holds {len(tasks)} models. Name one of them, or give -o a folder."
        )
    return tasks[0]


def find_tasks(
    sources: Sequence[str], options: Sequence[Layer], scratch: Path, warn: Progress
) -> list[Task]:
    """With the settings of each tvm-zoo.toml, as the models' cases have them."""
    catalog, here = Catalog(scratch), Path.cwd()
    try:
        zoo = catalog.find(sources, label_sources(sources, here, here), here)
    except SourceError as error:
        raise UsageError(error.problem) from None
    for layer in options:
        refuse_unusable(layer, zoo.models)
    above = [Layer(_ONE_CASE, "adapt"), *options]
    planned = catalog.plan(zoo, [], above, {"toolchain": Toolchain(is_bare=True)})
    for warning in catalog.warnings:
        warn(f"warning: {warning}")
    roots = dict(zip(zoo.roots, sources, strict=True))
    levels = zip(*(PurePosixPath(root).parts for root in roots), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    tasks = []
    for _, [case, *_] in planned:
        root = next(root for root in roots if is_under(case.label, root))
        label = PurePosixPath(case.label)
        place = PurePosixPath(*label.parts[shared:] or label.parts[-1:])
        dynamic = replace(case, shape_mode="dynamic", measure=False)
        tasks.append(Task(dynamic, roots[root], label.relative_to(root).parts, place))
    return tasks
