"""The one small size that `adapt` does not leave out unasked: every generation starts with it."""

from pytest_tvm.core.finding import Finding
from pytest_tvm.models.graph import all_nodes, label_of
from pytest_tvm.models.signature import signature_of
from pytest_tvm.models.sizes import CACHE_NAME


def spoiled_cache(finding: Finding | None) -> str | None:
    """The dim of an empty cache, if TVM fails with that in a node that a rewrite has brought."""
    if not finding or not finding.seen_in.node or not (edge := finding.whole_sample.edge):
        return None
    original = finding.whole.original.value
    if finding.seen_in.node in map(label_of, all_nodes(original.graph)):
        return None
    signature = signature_of(original)
    empty = (
        dim
        for name, shape in finding.whole_sample.shapes.items()
        for dim, sizes in signature.sizes_in({name: shape}).items()
        if dim in edge.dims and 0 in sizes and CACHE_NAME.search(f"{dim} {name}")
    )
    return next(empty, None)
