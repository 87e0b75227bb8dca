"""How xdist deals out a zoo's cases."""

import re
from itertools import groupby
from typing import Any

from xdist.scheduler import LoadScheduling


class OpsetsTogether(LoadScheduling):  # type: ignore[misc]
    """Cases that differ only in opset go to one worker, where they share a build.

    Such cases are collected one after another, and a batch never ends among them.
    xdist's own grouping schedulers would run a test that kills its worker again and again.
    """

    collection: list[str] | None

    def schedule(self) -> None:
        first, *others = self.node2collection.values()
        if self.collection is None and all(other == first for other in others):
            self.collection = first
            self.pending = list(range(len(first)))
            for node in self.nodes:
                self._deal(node)
        super().schedule()

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        if node.shutting_down or node not in self.node2collection:
            return
        # A worker starts a test only once it knows the next one, or that there is none.
        while self.pending and len(self.node2pending[node]) < 2:
            self._deal(node)
        if not self.pending:
            node.shutdown()

    def _deal(self, node: Any) -> None:
        group = list(next(groupby(self.pending, self._group_of), ("", ()))[1])
        del self.pending[: len(group)]
        self.node2pending[node] += group
        node.send_runtest_some(group)

    def _group_of(self, index: int) -> str:
        assert self.collection
        return re.sub(r"::opset\d+-", "::", self.collection[index])
