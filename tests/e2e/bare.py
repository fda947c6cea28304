"""Browsers without Playwright, which keeps pages awake and in view, and needs its own Firefox."""

import itertools
import json
import os
import re
import subprocess
from contextlib import ExitStack, suppress

import httpx
import psutil
from websockets.sync.client import connect

from tests.e2e.browsing import CHROMIUM
from tests.e2e.processes import wait_for
from tests.e2e.tabs import Tab

_CHROMIUM_OPTIONS = (
    "--headless --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-quic --remote-debugging-port=0"
)
_FIREFOX_SETTINGS = {"network.dns.forceResolve": "127.0.0.1", "network.trr.mode": 5}


class _Bare(Tab):
    def __init__(self, site, run, profile, command):
        super().__init__(site, run)
        self.address = f"{site.url}/contribute/?run={run.id}"
        self._closing = ExitStack()
        self._numbers, log = itertools.count(), profile / "output.txt"
        with log.open("wb") as file:
            self.process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        listening = re.compile(r"listening on ws://(127\.0\.0\.1:\d+)")
        self.host = wait_for(lambda: listening.search(log.read_text()), "a browser")[1]

    def close(self):
        for process in [*self.process.children(recursive=True), self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._closing.close()

    def call(self, method, **params):
        number = next(self._numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self.socket.recv())).get("id") != number:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def text_of(self, name):
        return self.evaluate(f"document.querySelector('[data-{name}]')?.textContent")

    def contribute(self):
        ready = "document.querySelector('[data-start]')?.disabled === false"

        def is_ready():
            with suppress(AssertionError):  # A page that is still loading can evaluate nothing.
                return self.evaluate(ready)

        wait_for(is_ready, "the button")
        self.evaluate("document.querySelector('[data-start]').click()")
        self.identify(wait_for(lambda: self.text_of("account"), "an account"))
        return self

    def _connect(self, address):
        self.socket = self._closing.enter_context(connect(address, proxy=None))


class BareChromium(_Bare):
    def __init__(self, site, run, profile):
        profile.mkdir()
        command = [CHROMIUM, *_CHROMIUM_OPTIONS.split(), f"--user-data-dir={profile}"]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        super().__init__(site, run, profile, [*command, "about:blank"])
        page = httpx.put(f"http://{self.host}/json/new?{self.address}", trust_env=False, timeout=60)
        self._connect(page.json()["webSocketDebuggerUrl"])

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression)["result"].get("value")


class BareFirefox(_Bare):
    def __init__(self, site, run, profile, program):
        profile.mkdir()
        lines = (f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in _FIREFOX_SETTINGS.items())
        (profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--profile", profile, "--remote-debugging-port=0"]
        super().__init__(site, run, profile, command)
        self._connect(f"ws://{self.host}/session")
        self.call("session.new", capabilities={})
        self.page = self.call("browsingContext.create", type="tab")
        self.call("browsingContext.navigate", url=self.address, wait="complete", **self.page)

    def evaluate(self, expression):
        options = {"expression": expression, "target": self.page, "awaitPromise": False}
        return self.call("script.evaluate", **options)["result"].get("value")
