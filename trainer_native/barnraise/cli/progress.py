"""This module shows on standard error what a command is waiting for."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from barnraise.protocol.progress import Activity, listening
from barnraise.protocol.wording import printable

LINE_SECONDS = 5.0
_REPEAT_SECONDS = 60


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress: as a bar that goes away in a terminal, or as a line now and then in a log."""
    if not (console := Console(stderr=True)).is_terminal:
        with listening(_Lines()):
            yield
        return
    text = TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar.add_task("Working", total=None)

        def show(activity: Activity) -> None:
            task = bar.tasks[0]  # `update` could not go back to an unknown total.
            task.description = printable(activity.text)
            task.total, task.completed = None if activity.share is None else 1, activity.share or 0

        with listening(show):
            yield


class _Lines:
    """This listener prints progress as lines, and nothing for work that ends in a few seconds."""

    def __init__(self) -> None:
        self._last, self._printed_at = "", time.monotonic()

    def __call__(self, activity: Activity) -> None:
        line, now = printable(str(activity)), time.monotonic()
        if now - self._printed_at >= (_REPEAT_SECONDS if line == self._last else LINE_SECONDS):
            print(line, file=sys.stderr, flush=True)
            self._last, self._printed_at = line, now
