import os
import sys

import pytest

from barnraise.cli.main import build_app


class StandIns:
    """Shell scripts at the start of the PATH, which note how they were called."""

    def __init__(self, folder):
        self.folder, self._log = folder, folder / "calls"
        folder.mkdir()
        self._log.touch()

    def add(self, name, body=""):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\necho {name} \"$*\" >>'{self._log}'\n{body}\n")
        path.chmod(0o755)
        return path

    @property
    def calls(self):
        return self._log.read_text().splitlines()


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A home folder with an awkward name, and no proxy or mirror."""
    folder = tmp_path / 'Ada\'s 100% "$HOME" [é]'
    folder.mkdir()
    for name in list(os.environ):
        if name.upper().startswith(("XDG_", "UV_", "PIP_", "BARNRAISE_TORCH")) or (
            name.lower().endswith(("_proxy", "_visible_devices"))
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LOCALAPPDATA", str(folder / "AppData"))
    monkeypatch.setenv("BARNRAISE_HOME", str(folder / "barn home"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return folder


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    """No test reaches the machine's own service manager or cards."""
    programs = StandIns(tmp_path / "stand-ins")
    for name in ("systemctl", "loginctl", "reg", "nvidia-smi"):
        programs.add(name)
    programs.add("launchctl", '[ "$1" != print ]')
    monkeypatch.setenv("PATH", f"{programs.folder}:{os.environ['PATH']}")
    monkeypatch.setattr("barnraise.upkeep.installer.cards.SYSFS", tmp_path / "sys")
    return programs


@pytest.fixture
def command(capfd):
    """Runs a command in this process, and returns its status and output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            build_app()(list(arguments), prog_name="barnraise")
        sys.stdout.flush()
        return ending.value.code, "".join(capfd.readouterr())

    return run
