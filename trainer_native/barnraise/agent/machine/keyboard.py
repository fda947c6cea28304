"""This module finds out how long the owner has left the keyboard and the mouse alone."""

import ctypes
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_MUTTER = "org.gnome.Mutter.IdleMonitor"
_QUESTIONS = [
    # A command, where the number is in its answer, and that number's unit in seconds.
    ("ioreg -c IOHIDSystem -d 4", r'"HIDIdleTime" = (\d+)', 1e-9),
    (
        f"gdbus call --session --dest {_MUTTER} --object-path /org/gnome/Mutter/IdleMonitor/Core "
        f"--method {_MUTTER}.GetIdletime",
        r"uint64 (\d+)",
        1e-3,
    ),
    ("xprintidle", r"(\d+)", 1e-3),
]
_ASK_AGAIN_SECONDS = 300.0
"""A command that failed is tried again after this long.

A service can start before the desktop does.
"""


class Keyboard:
    def __init__(self, interrupts: Path = Path("/proc/interrupts")) -> None:
        self._interrupts = interrupts
        self._presses = self._count_presses()
        self._pressed_at: float | None = None
        self._failed_at: dict[str, float] = {}

    def idle_seconds(self) -> float | None:
        """Return the time since the last input, or None if nothing reports it, as on a server."""
        signs = [_on_windows(), self._by_interrupts(), *_on_consoles()]
        signs += [self._ask(*question) for question in _QUESTIONS]
        return min((sign for sign in signs if sign is not None), default=None)

    def _ask(self, command: str, pattern: str, unit_seconds: float) -> float | None:
        now, words = time.monotonic(), command.split()
        if now < self._failed_at.get(command, -_ASK_AGAIN_SECONDS) + _ASK_AGAIN_SECONDS:
            return None
        with suppress(OSError, subprocess.TimeoutExpired):
            if shutil.which(words[0]):
                done = subprocess.run(words, capture_output=True, errors="replace", timeout=2)
                if match := re.search(pattern, done.stdout):
                    return int(match[1]) * unit_seconds
        self._failed_at[command] = now
        return None

    def _by_interrupts(self) -> float | None:
        """Return the idle time by the interrupts of most laptops' own keys, under any desktop."""
        if (presses := self._count_presses()) != self._presses:
            self._presses, self._pressed_at = presses, time.monotonic()
        return None if self._pressed_at is None else time.monotonic() - self._pressed_at

    def _count_presses(self) -> list[str]:
        with suppress(OSError):
            return [line for line in self._interrupts.read_text().splitlines() if "i8042" in line]
        return []


def _on_consoles() -> list[float]:
    """Return the idle time of each of the machine's own text consoles.

    Someone who has come in by ssh is not at its keyboard.
    """
    names = [user.terminal or "" for user in psutil.users()]
    consoles = [Path("/dev", name) for name in names if re.fullmatch(r"tty\d+", name)]
    return [abs(time.time() - path.stat().st_atime) for path in consoles if path.exists()]


def _on_windows() -> float | None:
    if sys.platform == "win32":
        last_input = (ctypes.c_uint * 2)(8, 0)  # LASTINPUTINFO: its size, and a tick count.
        if ctypes.windll.user32.GetLastInputInfo(ctypes.byref(last_input)):
            return (ctypes.windll.kernel32.GetTickCount() - last_input[1]) % 2**32 / 1_000
    return None
