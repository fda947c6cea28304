"""This module shows the volunteer a live panel on a terminal, and plain lines anywhere else."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from barnraise.agent.status import Status
from barnraise.protocol.wording import printable

logger = logging.getLogger(__name__)


class Display:
    def __init__(self, site: str) -> None:
        self._console, self._site = Console(), site
        self._live: Live | None = None
        self._last_notes: dict[str, str] = {}
        self._drawn: object = None
        self.devices: list[Status] = []
        self.hint = "Ctrl-C finishes the lease and stops"

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self._console.is_terminal:
            self._live = Live(console=self._console, get_renderable=self._panel, auto_refresh=False)
            self._live.start()
        try:
            yield
        finally:
            with suppress(OSError):  # The terminal may have been closed.
                if self._live:
                    self._live.stop()

    def refresh(self) -> None:
        shown = [self.hint, *(status.model_copy() for status in self.devices)]
        if self._live and shown != self._drawn:
            self._drawn = shown
            with suppress(OSError):
                self._live.refresh()

    def note(self, text: str, routine: bool = False, slot: str = "") -> None:
        """Print a line, unless it repeats the slot's last one.

        A `routine` line is not printed on a terminal, where the panel already shows the same news.
        """
        if text == self._last_notes.get(slot):
            return
        self._last_notes[slot] = text
        text = f"{slot}: {text}" if slot and len(self.devices) > 1 else text
        logger.info(text)
        line = f"{time.strftime('%H:%M:%S')} {printable(text)}"
        with suppress(OSError):  # The output may be a file on a full disk.
            if not self._console.is_terminal:
                print(line, flush=True)
            elif not routine:
                self._console.print(Text(line))

    def _panel(self) -> Panel:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold")
        table.add_row("Site", Text(self._site))
        for status in self.devices:
            if len(self.devices) > 1:  # Eight whole panels would not fit a screen.
                table.add_row(
                    status.slot, Text(printable(f"{status.activity}, {status.speed_text}"))
                )
                continue
            for label, value in status.rows().items():
                table.add_row(label, Text(printable(value)))
            table.add_row("Lease", ProgressBar(total=1, completed=status.lease_share, width=40))
        return Panel(table, title="Barnraise", title_align="left", subtitle=self.hint)
