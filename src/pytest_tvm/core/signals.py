"""Ending in good order when a CI job times out or a terminal closes."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_STOPS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def on_stop_signal(react: Callable[[int], None]) -> Iterator[None]:
    """Call `react` for the first SIGTERM or SIGHUP inside the block, and ignore later ones.

    A signal that is ignored already, as under nohup, or that has a handler, stays as it is.
    """
    has_come = False

    def handle(number: int, _: object) -> None:
        nonlocal has_come
        if not has_come:  # `timeout` sends two, and the second must not cut the clean-up short
            has_come = True
            react(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOPS if is_main and signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, handle)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
