"""The timed cases of a report, arranged so that pipelines can be compared."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from pytest_tvm.core.latency import KernelShare, Latency, figure
from pytest_tvm.core.result import Result, Status
from pytest_tvm.core.text import count, quoted, shorten

_DEFAULT = "default"
_NAMED_KERNELS = 3


@dataclass(frozen=True)
class Bar:
    """One way to compile a model. Of its opsets, one case stands for all."""

    #: The pipeline, and whatever else sets it apart from the bars beside it.
    label: str
    case: Result
    latency: Latency
    #: The default pipeline's times, if that ran too.
    default: Latency | None

    @property
    def against_default(self) -> float | None:
        return self.latency.tvm_ms / self.default.tvm_ms if self.default else None

    @property
    def is_within_noise(self) -> bool:
        """Whether onnxruntime, which did the same work beside both, differs as much as they do."""
        if not self.default:
            return False
        noise = math.log(self.latency.onnxruntime_ms / self.default.onnxruntime_ms)
        return 0 < abs(noise) >= abs(math.log(self.latency.tvm_ms / self.default.tvm_ms))


@dataclass(frozen=True)
class Plot:
    """One model on one set of inputs and one machine."""

    model: str
    #: What sets it apart from the model's other plots, or makes its times hard to compare.
    details: list[str]
    bars: list[Bar]

    def percent(self, ms: float) -> float:
        """The length of a bar for that time."""
        longest = max(max(bar.latency.tvm_ms, bar.latency.onnxruntime_ms) for bar in self.bars)
        return round(100 * ms / longest, 1)


def build_plots(cases: Iterable[Result]) -> list[Plot]:
    """Those that have become slower come first, then those that lag most behind onnxruntime."""
    by_model: dict[str, dict[tuple[str, ...], list[tuple[Result, Latency]]]]
    by_model = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if times := case.latency:
            shapes = " ".join(f"{n}:{shape}".replace(" ", "") for n, shape in case.shapes.items())
            setting = shapes, case.target, count(times.threads, "thread"), times.cpu
            by_model[case.model][*setting, _device(case)].append((case, times))
    plots = [
        Plot(model, [*_distinct(key[:-1], [k[:-1] for k in groups]), *filter(None, key[-1:])], bars)
        for model, groups in by_model.items()
        for key, timed in groups.items()
        for bars in [_bars(timed)]
    ]
    return sorted(plots, key=lambda plot: min(_urgency(bar.case, bar.latency) for bar in plot.bars))


def overview(plots: Sequence[Plot]) -> list[str]:
    """A sentence for each pipeline, and one on generic code. An emulator's times are left out."""
    by_pipeline: dict[str, list[Bar]] = defaultdict(list)
    for bar in (bar for plot in plots for bar in plot.bars if bar.case.device != "qemu"):
        by_pipeline[bar.case.pipeline].append(bar)
    sentences = []
    for name in sorted(by_pipeline, key=lambda name: (name != _DEFAULT, name)):
        bars = by_pipeline[name]
        text = f"{name} takes {_mean([b.latency.ratio for b in bars])} times onnxruntime's time"
        if gains := [bar.against_default for bar in bars if bar.against_default]:
            text += f", and {_mean(gains)} times default's"
            if all(bar.is_within_noise for bar in bars if bar.default):
                text += ", which is within the noise"
        models = count(len({bar.case.model for bar in bars}), "model")
        sentences.append(text + (f" (geometric mean, {models})" if len(bars) > 1 else ""))
    unused = {bar.latency.unused_mcpu for bars in by_pipeline.values() for bar in bars}
    return sentences + [
        "llvm without an mcpu is generic code, while onnxruntime uses all that the CPU can do. "
        f'For this CPU: --tvm-target="llvm -mcpu={name}"'
        for name in sorted(filter(None, unused))
    ]


def gaps(cases: Sequence[Result]) -> list[str]:
    """Where a slowdown could have gone unnoticed."""
    doubts = Counter(case.latency.doubt for case in cases if case.latency and case.latency.doubt)
    untimed = Counter(case.untimed for case in cases if case.untimed)
    return [
        *(f"cannot tell whether {count(n, 'case')} got slower: {why}" for why, n in doubts.items()),
        *(f"{count(n, 'case')} not timed: {why}" for why, n in untimed.items()),
    ]


def times_of(latency: Latency) -> str:
    return (
        f"{figure(latency.tvm_ms)} ms, {figure(latency.ratio)} times onnxruntime's "
        f"{figure(latency.onnxruntime_ms)} ms"
    )


def kernels_of(latency: Latency) -> str:
    return ", ".join(describe_kernel(each, 1) for each in latency.slowest[:_NAMED_KERNELS])


def describe_kernel(kernel: KernelShare, most_nodes: int) -> str:
    """Such as: conv2d 70% (Conv "stem", Conv "head" and 4 more)."""
    named = [f"{node.op} {quoted(shorten(node.name, 80))}" for node in kernel.nodes[:most_nodes]]
    rest = f" and {len(kernel.nodes) - len(named):,} more" if kernel.nodes[most_nodes:] else ""
    return f"{kernel.kernel} {kernel.share:.0%}" + (f" ({', '.join(named)}{rest})" if named else "")


def ranked_lines(plots: Sequence[Plot]) -> list[tuple[str, str]]:
    """Each bar's case, with its times and its slowest kernels."""
    return [
        (b.case.id, "; ".join(filter(None, [times_of(b.latency), kernels_of(b.latency), where])))
        for plot in plots
        for b in plot.bars
        for where in [_device(b.case)]
    ]


def _device(case: Result) -> str:
    if case.device == "qemu":
        return "emulated, so TVM's time means little"
    return "" if case.device == "local" else "TVM on a remote device, onnxruntime on the host"


def _bars(timed: list[tuple[Result, Latency]]) -> list[Bar]:
    ways: dict[tuple[str, ...], list[tuple[Result, Latency]]] = defaultdict(list)
    for case, times in timed:
        rewrite = f"rewrite {case.rewrite}"
        ways[case.pipeline, case.shape_mode, rewrite, f"TVM {case.tvm}"].append((case, times))
    chosen = {way: _typical(each) for way, each in ways.items()}
    bars = []
    for way in sorted(ways, key=lambda way: (way[1:], way[0] != _DEFAULT, way[0])):
        case, times = chosen[way]
        default = chosen.get((_DEFAULT, *way[1:])) if way[0] != _DEFAULT else None
        label = ", ".join([way[0], *_distinct(way[1:], [each[1:] for each in ways])])
        bars.append(Bar(label, case, times, default[1] if default else None))
    return bars


def _typical(timed: list[tuple[Result, Latency]]) -> tuple[Result, Latency]:
    """The median, unless one has become slower."""
    timed = sorted(timed, key=lambda each: _urgency(*each))
    return timed[0 if timed[0][0].status is Status.SLOWER else len(timed) // 2]


def _urgency(case: Result, latency: Latency) -> tuple[bool, float]:
    return case.status is not Status.SLOWER, -latency.ratio


def _distinct(parts: Sequence[str], others: Sequence[Sequence[Hashable]]) -> list[str]:
    return [part for at, part in enumerate(parts) if any(each[at] != part for each in others)]


def _mean(ratios: list[float]) -> str:
    return figure(statistics.geometric_mean(ratios))
