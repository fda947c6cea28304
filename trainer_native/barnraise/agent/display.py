"""What the volunteer sees: a live panel on a terminal, and plain lines anywhere else."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from barnraise.protocol.wording import printable, short_count
from barnraise.protocol.work import RunBrief

logger = logging.getLogger(__name__)


class Display:
    """The loop and the socket set the attributes, and the panel reads them as it redraws."""

    def __init__(self, site: str) -> None:
        self._console = Console()
        self._last_note = ""
        self.site = site
        self.identity = ""
        self.hardware = ""
        self.run: RunBrief | None = None
        self.activity = "starting"
        self.lease_share = 0.0
        self.tokens_per_second: float | None = None
        self.credit: float | None = None
        self.hint = "Ctrl-C finishes the lease and stops"

    @contextmanager
    def showing(self) -> Iterator[None]:
        if self._console.is_terminal:
            with Live(console=self._console, get_renderable=self._panel, refresh_per_second=2):
                yield
        else:
            yield

    def note(self, text: str, routine: bool = False) -> None:
        """Print a line, unless it repeats the last. The panel already shows what is `routine`."""
        if text == self._last_note:
            return
        self._last_note = text
        logger.info(text)
        line = f"{time.strftime('%H:%M:%S')} {printable(text)}"
        if not self._console.is_terminal:
            print(line, flush=True)
        elif not routine:
            self._console.print(Text(line))

    @property
    def speed_text(self) -> str:
        speed = self.tokens_per_second
        return "not measured yet" if speed is None else f"{short_count(speed)} tokens/s"

    @property
    def credit_text(self) -> str:
        return "not known yet" if self.credit is None else f"{self.credit:,.1f}"

    def _panel(self) -> Panel:
        run = self.run
        rows = {
            "Site": self.site,
            "Device": ", ".join(filter(None, [self.identity, self.hardware])),
            "Project": f"{run.project}: {run.name}, {run.progress:.0%} done" if run else "none",
            "Now": self.activity,
            "Speed": self.speed_text,
            "Credit": self.credit_text,
        }
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold")
        for label, value in rows.items():
            table.add_row(label, Text(printable(value)))
        table.add_row("Lease", ProgressBar(total=1, completed=self.lease_share, width=40))
        return Panel(table, title="Barnraise", title_align="left", subtitle=self.hint)
