"""How `adapt` is getting on, on stderr: a line for each step, and in a terminal a bar below."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pytest_tvm.core.text import printable, printable_lines


class Steps:
    """Prints each step with the seconds so far."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None)
        self._began = time.monotonic()

    def begin(self, name: str, done: int, total: int) -> None:
        """Moves on to the next model of a zoo."""
        self._bar.update(self._task, description=printable(name), completed=done, total=total)
        self.say(f"[{done + 1}/{total}] {name}")

    def tell(self, text: str) -> None:
        self.say(f"{time.monotonic() - self._began:5.0f} s  {printable(text)}")

    def say(self, text: str) -> None:
        self._bar.console.out(printable_lines(text), highlight=False)


@contextlib.contextmanager
def shown_progress() -> Iterator[Steps]:
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    with Progress(
        *(name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_interactive,
    ) as bar:
        yield Steps(bar)
