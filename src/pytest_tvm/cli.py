"""The pytest-tvm command. Exit status: 0 fine, 1 bad news (see each command), 2 bad usage."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_tvm import __version__
from pytest_tvm.core.errors import OUR_BUG, UsageError, traceback_of
from pytest_tvm.core.releases import GOOD_PAIRS
from pytest_tvm.core.signals import on_stop_signal
from pytest_tvm.core.text import count
from pytest_tvm.core.user_cache import user_cache
from pytest_tvm.report.diff import diff_reports
from pytest_tvm.report.merge import gaps_in, merge
from pytest_tvm.report.news import headline, interruption, tally
from pytest_tvm.report.store import read_report
from pytest_tvm.reproducer.versions import replay


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with on_stop_signal(lambda number: sys.exit(128 + number)):  # so that staged files go
            return int(options.run(options))
    except KeyboardInterrupt:
        return 130
    except (UsageError, OSError) as error:
        print(f"pytest-tvm: error: {error}", file=sys.stderr)
        return 2
    except Exception as error:  # Python would exit with 1, which here means bad news of TVM
        print(f"pytest-tvm: error: {OUR_BUG}:\n{traceback_of(error)}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pytest-tvm", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("merge", help="join the results of shards and matrix legs")
    command.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    command.add_argument("folders", type=Path, nargs="+", metavar="DIR", help="results folders")
    command.set_defaults(run=_merge)

    command = commands.add_parser("diff", help="list regressions, fixes and changed failures")
    command.add_argument("old", type=Path, metavar="OLD", help="a results folder")
    command.add_argument("new", type=Path, metavar="NEW", help="a results folder")
    command.set_defaults(run=_diff)

    command = commands.add_parser("versions", help="replay a reproducer on several TVM releases")
    command.add_argument("folder", type=Path, metavar="REPRODUCER", help="its repro.py is run")
    command.add_argument("--releases", default=",".join(GOOD_PAIRS), help="default: %(default)s")
    command.add_argument(
        "--cache-dir", type=Path, default=user_cache(), help="default: %(default)s"
    )
    command.set_defaults(run=_versions)

    command = commands.add_parser(
        "adapt",
        help="write a model that TVM runs and that gives the original's outputs",
        epilog="Exit status: 0 written, 1 a model stays blocked, 2 bad input.",
    )
    command.add_argument(
        "models", nargs="+", metavar="MODEL", help="as in --tvm-models. It is never changed"
    )
    command.add_argument(
        "-o", "--out", required=True, help="OUT.onnx for one model, or a folder for a zoo"
    )
    for name, metavar, purpose in (
        ("dim", "N=1,4", "sizes or a range (0..2048) to verify. A frozen dim gets its one size"),
        ("input-shapes", "SHAPES", 'the same, as in "data:[1,3,224,224] mask:[1,8]"'),
    ):
        command.add_argument(f"--{name}", action="append", metavar=metavar, help=purpose)
    command.add_argument("--freeze", action="store_true", help="freeze every dim, not the fewest")
    command.add_argument(
        "--split",
        action="store_true",
        help="if the whole cannot run, write the costliest part that does. "
        "OUT.before.onnx and OUT.after.onnx, where needed, are for onnxruntime",
    )
    command.add_argument(
        "--force", action="store_true", help="replace an output that adapt did not write from MODEL"
    )
    command.add_argument("--target", help="as in --tvm-target. default: llvm")
    command.add_argument("--pipeline", help="as in --tvm-pipeline. default: bare tvm.compile")
    command.add_argument("--device", metavar="SPEC", help="as in --tvm-device. default: local")
    command.add_argument("--cc", metavar="COMPILER", help="as in --tvm-cc")
    command.set_defaults(run=_adapt)
    return parser


def _adapt(options: argparse.Namespace) -> int:
    from pytest_tvm.adapt.command import Flags, adapt  # the other commands need no ONNX
    from pytest_tvm.adapt.progress import shown_progress
    from pytest_tvm.adapt.whole_zoo import adapt_zoo, means_folder
    from pytest_tvm.zoo.option_layers import option_layers

    given = {
        "dim": options.dim,
        "input-shapes": options.input_shapes,
        "target": options.target and [options.target],
        "pipeline": options.pipeline and [options.pipeline],
        "device": options.device,
        "cc": options.cc,
    }
    layers = option_layers(given.get, lambda name: f"--{name}")
    sources, out = options.models, Path(options.out)
    flags = Flags(freeze=options.freeze, force=options.force, split=options.split)
    if means_folder(options.out, sources):
        return adapt_zoo(sources, out, layers, flags)
    with shown_progress() as progress:
        is_written, text = adapt(sources, out, layers, flags, progress.tell)
    print(text)
    return not is_written


def _merge(options: argparse.Namespace) -> bool:
    report, complaints = merge(options.out, options.folders)
    cases = sum(tally(report).values())
    print(f"{count(cases, 'case')} in {options.out}. {headline(report).text}.")
    for complaint in complaints:
        print(f"pytest-tvm: {complaint}", file=sys.stderr)
    return bool(complaints)


def _diff(options: argparse.Namespace) -> bool:
    old, new = read_report(options.old), read_report(options.new)
    for folder, report in ((options.old, old), (options.new, new)):
        if warning := interruption(report, gaps_in(report)):
            print(f"pytest-tvm: {folder}: {warning}", file=sys.stderr)
    text, has_regression = diff_reports(old, new)
    print(text)
    return has_regression


def _versions(options: argparse.Namespace) -> bool:
    releases = [release.strip() for release in options.releases.split(",")]
    print(replay(options.folder, releases, options.cache_dir, lambda line: print(line, flush=True)))
    return False
