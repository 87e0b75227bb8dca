"""Time the plugin beside a hand-written test, and print the ratios. Use a quiet machine."""

import argparse
import contextlib
import functools
import json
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


def pythons():
    """This tree's interpreter, and the one that OLD_PYTHON names, which has the last release."""
    return sys.executable, os.environ["OLD_PYTHON"]


def show(work, slower, faster, target):
    ratio = slower.seconds / faster.seconds
    print(f"{work}: {slower.seconds:.1f} s / {faster.seconds:.1f} s = {ratio:.2f} ({target})")


def real(repeats):
    with project(zoos.real) as folder:
        cold, by_hand = medians(
            repeats, lambda: plugin(folder, OPSETS), lambda: hand_written(folder)
        )
        show("real models, hand-written / plugin", by_hand, cold, "at least 3.5")


def cached(repeats):
    """Each release has a project of its own, since the two would not share a cache."""
    with project(zoos.real) as ours, project(zoos.real) as theirs:
        runs = [
            functools.partial(plugin, folder, OPSETS, "--tvm-cache", python=python)
            for folder, python in zip((ours, theirs), pythons(), strict=True)
        ]
        medians(1, *runs)
        show("a cached rerun / the last release", *medians(repeats, *runs), "at most 0.5")


def passing(repeats):
    with project(zoos.real) as folder:
        for mode, target in (("static", "at most 1.25"), ("dynamic", "at most 2")):
            runs = [
                functools.partial(plugin, folder, mode=mode, must_pass=False, python=python)
                for python in pythons()
            ]
            show(f"real models, {mode} / the last release", *medians(repeats, *runs), target)


def small(repeats):
    with project(zoos.small) as folder:
        plain, by_hand, parallel = medians(
            repeats,
            lambda: plugin(folder),
            lambda: hand_written(folder),
            lambda: plugin(folder, "-n2"),
        )
    show("300 small models, plugin / hand-written", plain, by_hand, "at most 1")
    show("300 small models, plain / -n 2", plain, parallel, "1, since both use every core")


def rpc(repeats):
    with project(zoos.small) as folder, contextlib.closing(Servers(folder)) as servers:
        device = servers.start().option
        remote, host = medians(repeats, lambda: plugin(folder, device), lambda: plugin(folder))
    show("300 small models, local RPC / host", remote, host, "at most 3")


def beside_the_release(folder, repeats):
    """This tree's cost, the last release's, and this tree's cases."""
    rounds = [[explaining(folder, python) for python in pythons()] for _ in range(repeats)]
    (now, cases), (old, before) = (
        (Cost(*map(statistics.median, zip(*(cost for cost, _ in runs), strict=True))), runs[0][1])
        for runs in zip(*rounds, strict=True)
    )
    for case, earlier in zip(cases, before, strict=True):
        cures = [[r["name"] for r in each["remedies"] if r["helps"]] for each in (earlier, case)]
        was, grown = (_reproducer_nodes(each) for each in (earlier, case))
        larger = {cause: (was[cause], n) for cause, n in grown.items() if n > was.get(cause, n)}
        if larger or cures[0] != cures[1]:
            print(f"  {case['id']}: cures were and are {cures}; larger reproducers: {larger}")
    return now, old, cases


def _reproducer_nodes(case):
    return {f["cause"]: f["reduction"]["nodes_after"] for f in case["findings"] if f["reduction"]}


def tvms_own_seconds(folder, case):
    """The limit: importing, compiling and running the cured model once."""
    steps = next((r["name"].split()[0] for r in case["remedies"] if r["helps"]), "none")
    plugin(folder, f"--tvm-rewrite={steps}", "--tvm-reduce=0", "--tvm-findings=1", must_pass=False)
    [cured] = json.loads((folder / "tvm-results" / "report.json").read_text())["cases"]
    return sum(cured["seconds"][stage] for stage in ("import", "compile", "run"))


def explain_real(repeats):
    totals = {}
    for name in (*zoos.BLOCKED, "t5_whole"):
        with project(zoos.one, name) as folder:
            if name in zoos.BLOCKED:
                now, old, cases = beside_the_release(folder, repeats)
                totals[name] = now.seconds, old.seconds
                print(
                    f"{name}: {now.seconds:.0f} s / {old.seconds:.0f} s; "
                    f"{now.total_mb:.0f} MB / {old.total_mb:.0f} MB; the first cure after "
                    f"{now.cure_seconds:.1f} s, of which {tvms_own_seconds(folder, cases[0]):.1f} s"
                    " are TVM's own"
                )
            else:
                [whole] = medians(repeats, lambda f=folder: explaining(f, sys.executable)[0])
                print(f"T5 with six layers / two: {whole.seconds / totals['t5'][0]:.2f}")
    now, old = map(sum, zip(*totals.values(), strict=True))
    print(f"explaining real models / the last release: {now:.0f} s / {old:.0f} s = {now / old:.2f}")


def explain(repeats):
    with project(zoos.failing) as folder:
        now, old, _ = beside_the_release(folder, repeats)
    show("the corpus and the exports / the last release", now, old, "at most 0.5")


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


PARTS = {
    part.__name__: part
    for part in (real, cached, passing, small, rpc, explain_real, explain, collect, scale)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts (default: 3)")
    options = parser.parse_args()
    for name in options.only or PARTS:
        PARTS[name](options.repeats)
