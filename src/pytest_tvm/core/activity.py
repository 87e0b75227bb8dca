"""What a case is busy with, for whoever watches."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_tvm.core.text import Progress

STAGE_WORDS = {
    "load": "loading the model",
    "reference": "running onnxruntime",
    "convert": "rewriting",
    "import": "importing",
    "compile": "compiling",
    "run": "running",
    "compare": "comparing",
}


@dataclass(frozen=True)
class Activity:
    """How a piece of work is getting on."""

    text: str = ""
    #: The stage of a job that has run for a second or more.
    stage: str | None = None
    #: For work that comes in so many parts.
    done: int = 0
    total: int = 0


#: Hears of each change, and about once a second while nothing changes.
Show = Callable[[Activity], None]


def each_new_text(progress: Progress) -> Show:
    """For a log that wants one line for each step."""
    last = ""

    def show(activity: Activity) -> None:
        nonlocal last
        if activity.text not in (last, ""):
            progress(last := activity.text)

    return show
