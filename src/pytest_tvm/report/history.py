"""Following a case from one run to the next, although its id holds a path and an opset."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec import Struct

from pytest_tvm.zoo.labels import UNREADABLE

_OPSET = re.compile(r"opset(\d+)")


class Listing(Struct):
    """One model as a run or a baseline knew it. What is not known is left empty."""

    #: What follows "::" in the ids of its cases.
    names: list[str] = []
    sha256: str = ""
    #: The opset that it was exported at.
    opset: int | None = None
    inputs: dict[str, str] = {}


class History:
    """What became of the models and cases of an earlier run. Both sides are keyed by path."""

    def __init__(self, before: Mapping[str, Listing], now: Mapping[str, Listing]) -> None:
        self._before = before
        #: The old path of each model that moved.
        self.old_paths = _moves(before, now)
        #: The old and the new opset of each model that was exported again at another.
        self.opsets: dict[str, tuple[int, int]] = {}
        #: The new id of each case whose id changed.
        self.new_ids: dict[str, str] = {}
        for path, model in now.items():
            if old := self.old_paths.get(path):
                self.new_ids |= {f"{old}::{n}": f"{path}::{n}" for n in before[old].names}
            elif path in before and (opsets := _reexport(before[path], model)):
                self.opsets[path] = opsets
                recorded, planned = set(before[path].names), set(model.names)
                for name in recorded - planned:
                    new = _OPSET.sub(f"opset{opsets[1]}", name, count=1)
                    if opset_of(name) == opsets[0] and new not in recorded:
                        self.new_ids[f"{path}::{name}"] = f"{path}::{new}"
        self._old_ids = {new: old for old, new in self.new_ids.items()}

    def old_ids(self, case_id: str) -> list[str]:
        """The earlier cases that this one continues. A file that broke continues all of its own."""
        path, _, name = case_id.partition("::")
        old_path = self.old_paths.get(path, path)
        names = self._before[old_path].names if old_path in self._before else []
        if name == UNREADABLE and names and name not in names:
            return [f"{old_path}::{each}" for each in names]
        if names == [UNREADABLE]:
            return [f"{old_path}::{UNREADABLE}"]
        return [self._old_ids.get(case_id, case_id)]


def opset_of(name: str) -> int | None:
    found = _OPSET.match(name)
    return int(found[1]) if found else None


def _moves(before: Mapping[str, Listing], now: Mapping[str, Listing]) -> dict[str, str]:
    """Among several files with one content, those with one file name pair up first."""
    vacated = {path for path in before.keys() - now.keys() if before[path].sha256}
    moves: dict[str, str] = {}
    for by_name in (True, False):
        candidates = defaultdict(list)
        for path in sorted(vacated - set(moves.values()), reverse=True):
            candidates[before[path].sha256, PurePosixPath(path).name * by_name].append(path)
        for path in sorted(now.keys() - before.keys() - moves.keys()):
            if alike := candidates[now[path].sha256, PurePosixPath(path).name * by_name]:
                moves[path] = alike.pop()
    return moves


def _reexport(was: Listing, now: Listing) -> tuple[int, int] | None:
    """The old and the new opset. Where they were not noted, the ids that came and went tell."""
    old, new = was.opset, now.opset
    if not (old and new) and now.sha256 not in ("", was.sha256):
        recorded, planned = (set(filter(None, map(opset_of, m.names))) for m in (was, now))
        new = new or max(planned - recorded, default=None)
        if new and new not in recorded:
            old = min(recorded - planned, key=lambda each: (abs(each - new), each), default=None)
    return (old, new) if old and new and old != new else None
