"""The timed cases of a report, arranged so that pipelines can be compared."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from pytest_tvm.core.latency import Latency, figure
from pytest_tvm.core.result import Result, Status
from pytest_tvm.core.text import count

_DEFAULT = "default"
_NAMED_KERNELS = 3


@dataclass(frozen=True)
class Bar:
    """One way to compile a model. Of its opsets, one case stands for all."""

    #: The pipeline, and whatever else sets it apart from the bars beside it.
    label: str
    case: Result
    latency: Latency
    #: Its time over that of the default pipeline, if that ran too.
    against_default: float | None


@dataclass(frozen=True)
class Plot:
    """One model on one set of inputs and one machine."""

    model: str
    #: What sets it apart from the model's other plots, or makes its times hard to compare.
    details: list[str]
    bars: list[Bar]

    @property
    def onnxruntime_ms(self) -> float:
        return statistics.median(bar.latency.onnxruntime_ms for bar in self.bars)

    def percent(self, ratio: float) -> float:
        """A bar's length. It follows the ratio, which a busy moment moves less than a time."""
        return round(100 * ratio / max(1, *(bar.latency.ratio for bar in self.bars)), 1)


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
    """A sentence for each pipeline. An emulator's times are left out."""
    by_pipeline: dict[str, list[Bar]] = defaultdict(list)
    for bar in (bar for plot in plots for bar in plot.bars if bar.case.device != "qemu"):
        by_pipeline[bar.case.pipeline].append(bar)
    sentences = []
    for name in sorted(by_pipeline, key=lambda name: (name != _DEFAULT, name)):
        bars = by_pipeline[name]
        text = f"{name} takes {_mean([b.latency.ratio for b in bars])} times onnxruntime's time"
        if gains := [bar.against_default for bar in bars if bar.against_default]:
            text += f", and {_mean(gains)} times default's"
        models = count(len({bar.case.model for bar in bars}), "model")
        sentences.append(text + (f" (geometric mean, {models})" if len(bars) > 1 else ""))
    return sentences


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


def kernels_of(latency: Latency, most: int = _NAMED_KERNELS) -> str:
    return ", ".join(f"{each.kernel} {each.share:.0%}" for each in latency.slowest[:most])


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
        bars.append(Bar(label, case, times, times.ratio / default[1].ratio if default else None))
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
