"""How xdist deals out a zoo's cases."""

import re
import time
from itertools import groupby
from typing import Any

from xdist.scheduler import LoadScheduling

from pytest_tvm.core.generated import is_generated
from pytest_tvm.plugin.options import read_options
from pytest_tvm.plugin.recorder import recorder_of


class OpsetsTogether(LoadScheduling):  # type: ignore[misc]
    """Cases that differ only in opset go to one worker, where they share a build.

    Such cases are collected one after another, and a batch never ends among them.
    xdist's own grouping schedulers would run a test that kills its worker again and again.
    """

    collection: list[str] | None
    #: The end of --tvm-generate-seconds, once the first generated graph has been dealt.
    _deadline: float | None = None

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

    def _leave_out_late_graphs(self) -> None:
        """The workers would pass them by too, but each at the price of a round trip."""
        ids = self.collection
        if not (ids and self.pending and is_generated(ids[self.pending[0]])):
            return
        if self._deadline is None:
            seconds = read_options(self.config).generate_seconds
            self._deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        elif time.monotonic() > self._deadline:
            others = [index for index in self.pending if not is_generated(ids[index])]
            recorder_of(self.config).take_summary({"left_out": len(self.pending) - len(others)})
            self.pending[:] = others

    def _deal(self, node: Any) -> None:
        self._leave_out_late_graphs()
        group = list(next(groupby(self.pending, self._group_of), ("", ()))[1])
        del self.pending[: len(group)]
        self.node2pending[node] += group
        node.send_runtest_some(group)

    def _group_of(self, index: int) -> str:
        assert self.collection
        return re.sub(r"::opset\d+-", "::", self.collection[index])
