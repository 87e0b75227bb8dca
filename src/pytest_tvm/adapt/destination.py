"""OUT.onnx together with the files that a split puts beside it."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import TypeVar

from onnx import ModelProto

from pytest_tvm.adapt.output import Output
from pytest_tvm.adapt.stamp import part_in
from pytest_tvm.core.case import SizeRange
from pytest_tvm.core.chain import PARTS, SIDES, Part, Side

P = TypeVar("P", bound=PurePath)


def side_path(out: P, side: Side) -> P:
    return out.with_name(f"{out.stem}.{side}{out.suffix}")


@dataclass(frozen=True)
class Published:
    """What has changed beside the output."""

    #: In the order in which they run. Each part has its model first, and then its weights.
    parts: Mapping[Part, list[Path]]
    #: The parts of an earlier split.
    removed: list[Path]
    #: The user's files that have the name of a part which this output does without.
    strangers: list[Path]


@dataclass(frozen=True)
class Destination:
    """All that one `adapt` may write or remove. The rules of `Output` hold for each file."""

    main: Output

    def refuse_unsafe(self, *, may_split: bool) -> None:
        self.main.refuse_unsafe()
        for side in SIDES if may_split else self.earlier_sides():
            self.beside(side).refuse_unsafe()

    def beside(self, side: Side) -> Output:
        """Its stamp is its own, so that a whole model of that name is not taken for a part."""
        path, origin = side_path(self.main.path, side), f"{self.main.origin}\0{side}"
        return replace(self.main, path=path, origin=origin, asked=self.main.path)

    def earlier_sides(self) -> list[Side]:
        """Those that an earlier split has left. They do not fit a new output."""
        return [side for side in SIDES if part_in(side_path(self.main.path, side)) == side]

    @contextlib.contextmanager
    def staging(self) -> Iterator["Staging"]:
        with self.main.staging_folder() as folder:
            yield Staging(self, folder)


class Staging:
    """The files that are being verified, each model in a folder of its own."""

    def __init__(self, destination: Destination, folder: Path) -> None:
        self._destination = destination
        self._folders = {name: folder / name for name in PARTS}
        self._sides: list[Side] = []
        for each in self._folders.values():
            each.mkdir()

    def stage(
        self, model: ModelProto, sides: Mapping[Side, ModelProto]
    ) -> tuple[Path, dict[Side, Path]]:
        """Writes TVM's model and onnxruntime's, in place of any earlier ones. Gives their files."""
        self._sides, beside = list(sides), self._destination.beside
        paths = {side: beside(side).stage(sides[side], self._folders[side]) for side in sides}
        return self._destination.main.stage(model, self._folders["tvm"]), paths

    def publish(self, ranges: Mapping[str, SizeRange]) -> Published:
        """Moves nothing unless every file may be moved."""
        main, beside = self._destination.main, self._destination.beside
        sides, folders = self._sides, self._folders
        stale = [beside(side) for side in self._destination.earlier_sides() if side not in sides]
        for each in stale:
            each.refuse_unsafe()
        for side in sides:
            beside(side).seal(folders[side], {}, side)
        main.seal(folders["tvm"], ranges, "tvm" if sides else None)
        if sides or stale:  # it goes first and comes last, so that it never lies among wrong parts
            main.path.unlink(missing_ok=True)
        removed = [path for each in stale for path in each.remove()]
        files: dict[Part, list[Path]] = {side: beside(side).move(folders[side]) for side in sides}
        files["tvm"] = main.move(folders["tvm"])
        unused = (beside(side).path for side in SIDES if side not in sides)
        parts = {part: files[part] for part in PARTS if part in files}
        return Published(parts, removed, list(filter(os.path.lexists, unused)))
