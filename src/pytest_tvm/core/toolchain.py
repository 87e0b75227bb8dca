"""How a model is compiled, and for what."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytest_tvm.core.pipelines import BUILT_IN_PIPELINES, Pipeline, users_pipeline


@dataclass(frozen=True)
class Toolchain:
    """A pipeline, a target and a device, spelled as in the options."""

    pipeline: str = "default"
    target: str = "llvm"
    device: str = "local"
    #: The compiler that links for another architecture. None finds it from the target's triple.
    cc: str | None = None
    tune_trials: int = 8
    #: Where the records of tuning are kept for the next compile.
    records: Path | None = None
    #: Whether to leave out the pass that the plugin adds to every pipeline.
    is_bare: bool = False

    @property
    def is_users(self) -> bool:
        return self.pipeline not in BUILT_IN_PIPELINES

    @property
    def steps(self) -> Pipeline:
        steps = BUILT_IN_PIPELINES.get(self.pipeline) or users_pipeline(self.pipeline)
        transform = steps.transform.format(trials=self.tune_trials)
        return replace(
            steps, transform=transform, decompose="" if self.is_bare else steps.decompose
        )
