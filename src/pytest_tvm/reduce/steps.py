"""The order in which the cuts are tried."""

from pytest_tvm.core.case import Wants
from pytest_tvm.core.result import Status
from pytest_tvm.reduce import bodies, cuts, tensors
from pytest_tvm.reduce.reducer import Budget, Reducer, size_of


def isolate_fault(reducer: Reducer) -> None:
    """The cuts that remove many nodes at once."""
    cuts.isolate(reducer)
    while bodies.lift_bodies(reducer):
        cuts.drop_nodes(reducer)


def drop_every_node_possible(reducer: Reducer) -> None:
    size = None
    while size != (size := size_of(reducer.model, reducer.feed)):
        bodies.lift_bodies(reducer)
        cuts.drop_nodes(reducer)
        cuts.bypass_nodes(reducer)
        bodies.empty_bodies(reducer)


def make_plain(reducer: Reducer, seconds: float, wants: Wants) -> None:
    """Shrinks the tensors of a model in which every node is needed, and rounds their values."""
    # A smaller tensor would only edge towards the limit.
    if reducer.best.status in (Status.TIMEOUT, Status.OUT_OF_MEMORY):
        return
    with reducer.within(Budget(seconds * 0.8)):
        cuts.shorten_the_way(reducer)
        if wants.fewest_attributes:
            cuts.drop_attributes(reducer)
        tensors.shrink_tensors(reducer)
        cuts.bypass_nodes(reducer)  # sizes that are equal now let more nodes go
    with reducer.within(Budget(reducer.seconds_left + seconds * 0.2)):
        tensors.simplify_inputs(reducer, only_drawn=wants.privacy)
    reducer.confirm()
