"""A case's times, and whether they are news against those of an earlier run."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

#: Below this, a difference is the clock's and the call's, not the kernels'.
_LEAST_MS = 0.005
#: A kernel is named if it accounts for this much of a slowdown.
_NAMED_SHARE = 0.1

Positive = Annotated[float, Meta(gt=0, le=1e30)]
#: "incomparable": the earlier figures are from other conditions, and are of no more use.
Change = Literal["slower", "faster", "incomparable"]


class Node(Struct, frozen=True):
    op: str
    name: str


class KernelShare(Struct, frozen=True):
    """A kernel's part, 0 to 1, of the time that all kernels take."""

    kernel: str
    share: float
    #: The ONNX nodes that it computes, as far as their values tell.
    nodes: list[Node] = []


class Timing(Struct, frozen=True, kw_only=True):
    """What a baseline keeps of a measurement."""

    ratio: Positive
    tvm_ms: Positive
    threads: int
    cpu: str
    onnxruntime: str
    workload: str
    kernels: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}


class Latency(Struct, frozen=True, kw_only=True):
    """One run of a case in TVM and in onnxruntime, as in report.json."""

    tvm_ms: Positive
    onnxruntime_ms: Positive
    #: TVM's time over onnxruntime's.
    ratio: Positive
    threads: int
    slowest: list[KernelShare] = []
    #: The CPU on which onnxruntime ran, and its version.
    cpu: str = ""
    onnxruntime: str = ""
    #: LLVM's name for that CPU, if TVM's code was generic and did not use it.
    unused_mcpu: str = ""
    #: A digest of the model, its input sizes, its device and its tuning. Empty where a later run
    #: could not repeat the measurement.
    workload: str = ""
    #: Against the baseline.
    change: Change | None = None
    #: Why the baseline cannot tell whether the case is slower.
    doubt: str = ""

    @property
    def timing(self) -> Timing:
        return Timing(
            ratio=self.ratio,
            tvm_ms=self.tvm_ms,
            threads=self.threads,
            cpu=self.cpu,
            onnxruntime=self.onnxruntime,
            workload=self.workload,
            kernels={each.kernel: each.share for each in self.slowest},
        )


def figure(number: float) -> str:
    """Three digits, and never an exponent."""
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def compare(old: Timing, new: Timing, slowdown: float) -> tuple[Change | None, str]:
    """How the case has changed by `slowdown` times or more, and why that cannot be told."""
    if old.cpu != new.cpu:
        return "incomparable", f"the CPU went from {old.cpu} to {new.cpu}"
    if old.threads != new.threads:
        return "incomparable", f"the threads went from {old.threads} to {new.threads}"
    if old.workload != new.workload:
        return "incomparable", "the model, its input sizes, its device or its tuning changed"
    if old.onnxruntime != new.onnxruntime:
        if _is_slower(old, new, slowdown, slowdown):
            return "slower", ""
        return "incomparable", f"onnxruntime went from {old.onnxruntime} to {new.onnxruntime}"
    # The ratio also moves with onnxruntime's time, so TVM's own must have gone part of the way.
    if _is_slower(old, new, slowdown, math.sqrt(slowdown)):
        return "slower", ""
    if _is_slower(new, old, slowdown, math.sqrt(slowdown)):
        return "faster", ""
    if new.ratio >= slowdown * old.ratio and new.tvm_ms < math.sqrt(slowdown) * old.tvm_ms:
        return None, "onnxruntime got faster, while TVM's own time hardly grew"
    return None, ""


def grown_kernels(old: Timing, new: Timing) -> list[str]:
    """Those that account for most of a slowdown, each with how it grew."""
    # Only the slowest are kept, so a kernel that is missing may have had this much.
    unlisted = max(0, min([*old.kernels.values(), 1 - sum(old.kernels.values())]))
    growth = {
        name: share * new.ratio - old.kernels.get(name, unlisted) * old.ratio
        for name, share in new.kernels.items()
    }
    ranked = sorted((name for name in growth if growth[name] > 0), key=lambda n: -growth[n])
    named = [name for name in ranked if growth[name] >= _NAMED_SHARE * (new.ratio - old.ratio)]
    return [
        f"{name} ({new.kernels[name] * new.ratio / (old.kernels[name] * old.ratio):.1f} times)"
        if old.kernels.get(name)
        else f"{name} (now {new.kernels[name]:.0%} of the time)"
        for name in named or ranked[:3]
    ]


def describe_change(old: Timing, new: Timing) -> str:
    times = f"{figure(new.ratio)} times onnxruntime's time, where it took {figure(old.ratio)}"
    if new.ratio < old.ratio:
        return f"{old.ratio / new.ratio:.1f} times as fast: it takes {times}"
    text = f"{new.ratio / old.ratio:.1f} times as slow: it takes {times}"
    grown = grown_kernels(old, new)
    return f"{text}. Kernels that grew: {', '.join(grown)}" if grown else text


def timing_to_record(old: Timing | None, now: Latency | None, *, is_first: bool) -> Timing | None:
    """Only news replaces figures. `is_first`: `old` is another TVM release's."""
    if now and now.workload and (old is None or is_first or now.change):
        return now.timing
    return old


def _is_slower(old: Timing, new: Timing, in_ratio: float, in_time: float) -> bool:
    least_ms = max(in_time * old.tvm_ms, old.tvm_ms + _LEAST_MS)
    return new.ratio >= in_ratio * old.ratio and new.tvm_ms >= least_ms
