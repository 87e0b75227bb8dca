"""What the present case is busy with: a line that moves in a terminal, and new lines in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_tvm.core.activity import STAGE_WORDS, Activity
from pytest_tvm.core.text import printable

if TYPE_CHECKING:
    from rich.live import Live

#: A case that is over sooner shows nothing. A log gets a line this often.
SECONDS_IN_TERMINAL, SECONDS_IN_LOG = 2.0, 10.0
_SECONDS_TO_REDRAW = 0.2


class Display:
    """Writes to stderr, past pytest's capture. An xdist worker's stdout leads nowhere."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._live: Live | None = None
        self._name = ""
        self._began = self._written = time.monotonic()
        with self._uncaptured():  # several workers cannot share one line
            self._is_terminal = sys.stderr.isatty() and not hasattr(config, "workerinput")

    def begin(self, name: str) -> None:
        self._name = name
        self._began = self._written = time.monotonic()

    def show(self, activity: Activity) -> None:
        now, quiet = time.monotonic(), SECONDS_IN_LOG
        if self._is_terminal:
            quiet = _SECONDS_TO_REDRAW if self._live else SECONDS_IN_TERMINAL
        if now - self._written < quiet or self._config.option.verbose < 0 or not self._name:
            return
        self._written = now
        words = [activity.text or self._name, STAGE_WORDS.get(activity.stage or "")]
        text, seconds = printable(": ".join(filter(None, words))), f"{now - self._began:.0f} s"
        share = f"{activity.done}/{activity.total}" if activity.total > 1 else ""
        if self._is_terminal:
            self._draw(text, activity, f"{share}  {seconds}".strip())
        else:
            self.say(f"{text} ({', '.join(filter(None, [share, seconds]))})")

    def say(self, text: str) -> None:
        """A line that stays."""
        start = "" if self._live else "\n"
        self._erase()
        self._written = time.monotonic()
        with self._uncaptured():
            print(f"{start}  {printable(text)} ", end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        self._erase()
        self._name = ""

    def _draw(self, text: str, activity: Activity, figures: str) -> None:
        from rich.console import Console  # a quick run does without these
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        columns = Column(no_wrap=True, ratio=1), Column(), Column(min_width=12, justify="right")
        line = Table.grid(*columns, padding=(0, 2), expand=True)
        bar = ProgressBar(activity.total if activity.total > 1 else None, activity.done, width=20)
        line.add_row(Text(f"  {text}", overflow="ellipsis"), bar, figures)
        with self._uncaptured():
            if self._live is None:
                print(file=sys.stderr)
                self._live = Live(
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(line, refresh=True)

    def _erase(self) -> None:
        if self._live:
            with self._uncaptured():
                self._live.stop()
            self._live = None

    @contextlib.contextmanager
    def _uncaptured(self) -> Iterator[None]:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            yield
