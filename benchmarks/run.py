"""Time the plugin beside a hand-written test, and print the ratios. Use a quiet machine."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

import zoos
from measure import Cost, explaining, hand_written, plugin
from rpc_servers import Servers  # zoos puts tests/ on the path

OPSETS = "--tvm-opsets=native,13,17,21"


@contextlib.contextmanager
def project(fill, *args):
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "zoo").mkdir()
        fill(Path(name) / "zoo", *args)
        yield Path(name)


def medians(repeats, *runs):
    """The runs take turns, so that a slow minute hits them all."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*rounds, strict=True)
    ]


def show(work, slower, faster, target):
    ratio = slower.seconds / faster.seconds
    print(f"{work}: {slower.seconds:.1f} s / {faster.seconds:.1f} s = {ratio:.2f} ({target})")


def real(repeats):
    with project(zoos.real) as folder:
        cold, by_hand = medians(
            repeats, lambda: plugin(folder, OPSETS), lambda: hand_written(folder)
        )
        show("real models, hand-written / plugin", by_hand, cold, "at least 3.5")
        plugin(folder, OPSETS, "--tvm-cache")
        [cached] = medians(repeats, lambda: plugin(folder, OPSETS, "--tvm-cache"))
        show("real models, cold / cached", cold, cached, "at least 10")


def small(repeats):
    with project(zoos.small) as folder:
        serial, by_hand, parallel = medians(
            repeats,
            lambda: plugin(folder),
            lambda: hand_written(folder),
            lambda: plugin(folder, "-n2"),
        )
    show("300 small models, plugin / hand-written", serial, by_hand, "at most 1")
    show("300 small models, serial / -n 2", serial, parallel, "at least 1.6")


def rpc(repeats):
    with project(zoos.small) as folder, contextlib.closing(Servers(folder)) as servers:
        device = servers.start().option
        remote, host = medians(repeats, lambda: plugin(folder, device), lambda: plugin(folder))
    show("300 small models, local RPC / host", remote, host, "at most 3")


def explain(repeats):
    """OLD_PYTHON names an interpreter with the release 70f5ec0 installed, to compare with."""
    ways = [(sys.executable, "--tvm-findings=1")]
    ways += [(python,) for python in [os.environ.get("OLD_PYTHON")] if python]
    with project(zoos.failing) as folder:
        rounds = [[explaining(folder, *way) for way in ways] for _ in range(repeats)]
    now, *old = (statistics.median(s for s, _ in runs) for runs in zip(*rounds, strict=True))
    print(f"explaining the corpus and the exports: {now:.0f} s")
    if old:
        (_, nodes), (_, before) = rounds[0]
        larger = {name: (before[name], n) for name, n in nodes.items() if n > before.get(name, n)}
        print(f"  / {old[0]:.0f} s = {now / old[0]:.2f} (at most 0.33); larger now: {larger}")


def collect(repeats):
    for work, fill in (("2,000 small models", zoos.many), ("20 models of 100 MB", zoos.large)):
        with project(fill) as folder:
            [cost] = medians(repeats, lambda folder=folder: plugin(folder, "--collect-only"))
        print(f"collecting {work}: {cost.seconds:.1f} s, {cost.own_mb:.0f} MB (under 5 s, 300 MB)")


def scale(_repeats):
    """Once only: it is long enough to be steady."""
    costs = []
    for number in (zoos.SMALL_MODELS, 10 * zoos.SMALL_MODELS):
        with project(zoos.small, number) as folder:
            costs.append(plugin(folder))
    few, many = costs
    show("3,000 small models / 300", many, few, "at most 11")
    print(f"largest worker: {many.worker_mb:.0f} MB / {few.worker_mb:.0f} MB (flat)")


PARTS = {part.__name__: part for part in (real, small, rpc, explain, collect, scale)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts (default: 3)")
    options = parser.parse_args()
    for name in options.only or PARTS:
        PARTS[name](options.repeats)
