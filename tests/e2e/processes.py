"""The real site and real agents, as processes on loopback. Benchmarks use these too."""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import httpx
import psutil

from barnraise.agent.settings_file import change_settings
from barnraise.client import Client
from barnraise.protocol.preferences import UNYIELDING

COMMAND = [sys.executable, "-m", "barnraise"]
PASSWORD = "many hands, light work"
_REGISTRAR = f"""
import sys
from barnraise_web.accounts.services import create_token
for name, admin in map(str.split, sys.stdin):
    rights = dict.fromkeys(["is_staff", "is_superuser"], admin == "True")
    user = User.objects.create_user(name, name + "@example.org", {PASSWORD!r}, **rights)
    print(create_token(user, "api", "test"), flush=True)
"""


def wait_for(condition, what, seconds=480, every=0.05):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value


def barnraise(*arguments, home=None, check=True, command=COMMAND):
    """Run a command to its end."""
    environment = os.environ | ({"BARNRAISE_HOME": str(home)} if home else {})
    done = subprocess.run(
        [*command, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@cache
def _empty_database():
    """Migrating takes half of a site's first start, so it is done once. The demo does its own."""
    with tempfile.TemporaryDirectory() as folder:
        barnraise("manage", "--data-dir", folder, "migrate")
        with closing(sqlite3.connect(Path(folder, "site.sqlite3"))) as database:
            database.execute("pragma wal_checkpoint(truncate)")
        return Path(folder, "site.sqlite3").read_bytes()


class Process:
    """A `barnraise` command in the background, with its output in a file."""

    def __init__(self, arguments, log, command=COMMAND, **environment):
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [*command, *map(str, arguments)],
                env=os.environ | {name: str(value) for name, value in environment.items()},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def expect(self, pattern):
        """Wait for output that matches, and return the match."""

        def matched():
            ended = self.popen.poll() is not None
            found = re.search(pattern, self.output)
            assert found or not ended, f"ended without {pattern!r}:\n{self.output}"
            return found

        return wait_for(matched, repr(pattern))

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Site:
    """`barnraise serve`, and whatever is started beside it. Keywords are environment variables."""

    def __init__(self, folder, **environment):
        self.folder = folder
        self.environment = {"BARNRAISE_TABS": "off"} | environment  # Each export takes seconds.
        self.data_dir = folder / "site"
        self.port = 0
        self.processes = []
        self._registrar = None

    def start(self, *options):
        """After the first time, on the same port and data."""
        if not self.data_dir.exists():
            self.data_dir.mkdir(mode=0o700, parents=True)
            (self.data_dir / "site.sqlite3").write_bytes(_empty_database())
        arguments = ["serve", "--port", self.port, "--data-dir", self.data_dir, *options]
        log = self.folder / f"site-{len(self.processes)}.log"
        self.server = self.spawn(arguments, log, **self.environment)
        self.port = int(self.server.expect(r"http://[\d.]+:(\d+)/")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        assert httpx.get(f"{self.url}/healthz", timeout=60, trust_env=False).status_code == 200
        return self

    def close(self):
        for process in self.processes:
            process.kill()
        if self._registrar:
            self._registrar.communicate()
            self._registrar = None

    def spawn(self, arguments, log, **environment):
        self.processes.append(Process(arguments, log, **environment))
        return self.processes[-1]

    def account(self, name, admin=False):
        """Make an account whose password is PASSWORD, and return an API token of its."""
        if not self._registrar:  # One shell makes them all, as Django takes seconds to start.
            shell = ["manage", "--data-dir", self.data_dir, "shell", "-v0", "-c", _REGISTRAR]
            self._registrar = subprocess.Popen(
                [*COMMAND, *shell],
                env=os.environ | {name: str(value) for name, value in self.environment.items()},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        print(name, admin, file=self._registrar.stdin, flush=True)
        token = self._registrar.stdout.readline().strip()
        assert token, f"could not make {name}'s account"
        return token

    def client(self, name="scientist"):
        """For a new account whose projects need no approval."""
        return Client(self.url, self.account(name, admin=True))

    def link(self, name, url=None, direct=False):
        """Link a device to a new account, and return its folder. `direct` allows direct links."""
        home = self.folder / name
        token, consent = self.account(name), ["--peers", "direct"] * direct
        barnraise("link", url or self.url, "--token", token, "--name", name, *consent, home=home)
        change_settings(home / "settings.toml", UNYIELDING)
        return home

    def agent(self, home, *options, **environment):
        """`barnraise run` in a folder that is linked."""
        log = home / f"output-{len(self.processes)}.txt"
        return self.spawn(
            ["run", *(options or ["--threads", 1])], log, BARNRAISE_HOME=home, **environment
        )

    def rows(self, query, *parameters):
        connection = sqlite3.connect(self.data_dir / "site.sqlite3", timeout=20)
        with closing(connection) as database, database:
            return database.execute(query, parameters).fetchall()


def has_ended(process):
    """For a psutil process that is not ours to wait for."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
