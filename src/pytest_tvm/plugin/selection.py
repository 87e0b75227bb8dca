"""Which items belong to the plugin, and which of them belong to this shard."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pytest

from pytest_tvm.core.case import Case
from pytest_tvm.zoo.plan import Model

#: The model and the case of an item that --tvm-models added.
PLANNED = pytest.StashKey[tuple[Model, Case]]()
#: Gives the same when it is to be checked. A generated graph is drawn only then.
SUBJECT = pytest.StashKey[Callable[[], tuple[Model, Case]]]()
#: A case costs a start-up, and then about as much again for each of this many bytes.
_BYTES_PER_UNIT = 2_000_000


def prepare_item(item: pytest.Item) -> None:
    """Mark a test that uses the fixtures, and lift Hypothesis's deadline of 200 ms."""
    if not uses_fixtures(item):
        return
    if not item.get_closest_marker("tvm"):
        item.add_marker(pytest.mark.tvm)
    # Hypothesis has no public way to change the settings of a test that has some.
    test: Any = getattr(item, "function", None)
    if current := getattr(test, "_hypothesis_internal_use_settings", None):
        test._hypothesis_internal_use_settings = type(current)(current, deadline=None)


class CaseOrder:
    """Which cases pytest runs next."""

    def __init__(self) -> None:
        self._places: dict[pytest.Item, int] = {}

    def upcoming(self, item: pytest.Item) -> Iterator[tuple[Model, Case]]:
        """From this item's own, up to the first test of the user's, which may change anything.

        An xdist worker does not know which it will be given.
        """
        items = item.session.items
        self._places = self._places or {each: place for place, each in enumerate(items)}
        first = (
            len(items)
            if hasattr(item.config, "workerinput")
            else self._places.get(item, len(items))
        )
        following = (items[index] for index in range(first, len(items)))
        for each in itertools.takewhile(lambda each: SUBJECT in each.stash, following):
            if each is item or not any(map(_may_keep_from_running, each.iter_markers())):
                yield each.stash[SUBJECT]()


def _may_keep_from_running(mark: pytest.Mark) -> bool:
    return mark.name in ("skip", "skipif") or (mark.name == "xfail" and "run" in mark.kwargs)


class Shard(NamedTuple):
    #: A digest of which model goes where. Shards that disagree on it may all leave a model out.
    split: str
    #: Whether there are TVM items, and none for this shard.
    is_idle: bool


def apply_shard(config: pytest.Config, items: list[pytest.Item], index: int, total: int) -> Shard:
    """Keep this shard's TVM items, and all other tests."""
    groups = {item: group for item in items if (group := _group_of(item))}
    costs: dict[str, int] = defaultdict(int)
    for name, cost in groups.values():
        costs[name] += cost
    shares = share_out(costs, total)
    others = {item for item, (name, _) in groups.items() if shares[name] != index - 1}
    config.hook.pytest_deselected(items=[item for item in items if item in others])
    items[:] = [item for item in items if item not in others]
    split = hashlib.sha256(json.dumps(shares, sort_keys=True).encode()).hexdigest()[:12]
    return Shard(split, is_idle=0 < len(groups) == len(others))


def share_out(costs: dict[str, int], total: int) -> dict[str, int]:
    """The dearest first, each to the shard that has the least so far.

    What costs nothing goes to the first shard, so that no shard is red for having only skips.
    """
    loads = [0] * min(total, len(costs))
    shares = {}
    for name in sorted(costs, key=lambda name: (-costs[name], name)):
        shares[name] = loads.index(min(loads)) if costs[name] else 0
        loads[shares[name]] += costs[name]
    return shares


def uses_fixtures(item: pytest.Item) -> bool:
    return not {"tvm_case", "tvm_check"}.isdisjoint(getattr(item, "fixturenames", ()))


def planned_case(item: pytest.Item) -> tuple[Model, Case] | None:
    """What a zoo's item, or a test that takes tvm_case, is to check."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    planned = item.stash.get(PLANNED, parameters.get("tvm_case"))
    return planned if isinstance(planned, tuple) else None


def _group_of(item: pytest.Item) -> tuple[str, int] | None:
    """The name that keeps a TVM item with its model's others, and the item's cost."""
    if planned := planned_case(item):
        model, case = planned
        is_skipped = case.settled and case.settled[0].is_skip
        return case.label, 0 if is_skipped else 1 + model.size // _BYTES_PER_UNIT
    return (item.nodeid, 1) if uses_fixtures(item) else None
