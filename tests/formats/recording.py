"""Records what this release stores and sends: `make fixtures`. A release's folder never changes."""

import base64
import io
import json
import shutil
import signal
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import django
import httpx
import psutil

from barnraise.client.credentials import find_credentials
from tests.e2e.processes import Site, barnraise, wait_for
from tests.e2e.relay import Relay
from tests.samples import prose, write_recipe

_SMALLEST = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_HARDWARE = {"kind": "cpu", "description": "A recording", "memory_bytes": 8 * 10**9}
_LEFT_OUT = ("*.log", "*.lock", "lock", "output*", "scratch", "*-wal", "*-shm", "__pycache__")


def record(target, folder):
    """A run in mid-course, and an agent with an update that it could not hand in."""
    recipe = write_recipe(folder, steps=60, model={"config": _SMALLEST}, method={"lease_steps": 10})
    (folder / "prose.txt").write_text(prose(8_000))
    with closing(Site(folder)) as site, closing(Relay(site.start().port)) as relay:
        token, home = site.account("ada", admin=True), folder / "agent"
        barnraise("login", site.url, "--token", token, home=home)
        barnraise("link", relay.url, "--token", token, "--name", "laptop", home=home)
        barnraise("set", "on_battery", "true", home=home)
        barnraise("submit", recipe, home=home)
        _train_until_cut_off(site, relay, home)
        barnraise("backup", folder / "backup", "--data-dir", site.data_dir)
        site.close()
        with closing(sqlite3.connect(site.data_dir / "site.sqlite3")) as database:
            database.executescript("vacuum; pragma wal_checkpoint(truncate)")
        for name in ("site", "agent", "backup"):
            _pack(folder / name, target / f"{name}.tar.xz")
        exchanges = list(_converse(site.start(), token, find_credentials("device", home).token))
    (target / "exchanges.json").write_text(json.dumps(exchanges, indent=1) + "\n")


def _train_until_cut_off(site, relay, home):
    def is_third_upload(head):
        if is_due := "/update/" in head and len(site.rows("select 1 from runs_update")) == 2:
            relay.down = True
        return is_due

    relay.cut = is_third_upload, "up", 1
    agent = site.agent(home)
    wait_for(lambda: relay.down, "an upload")
    wait_for(lambda: not site.rows("select 1 from infra_job"), "a quiet site")
    children = psutil.Process(agent.popen.pid).children()
    agent.kill()
    for child in children:
        child.send_signal(signal.SIGKILL)


def _converse(site, person, device):
    """A new device's way to a lease, and a scientist's look at the run."""

    def exchange(token, method, route, body=None):
        said = {"token": token, "method": method, "route": f"/api/v1/{route}", "body": body}
        response = send(site.url, said)
        is_json = "json" in response.headers["Content-Type"]
        answer = response.json() if is_json else base64.b64encode(response.content).decode()
        return said | {"status": response.status_code, "answer": answer}

    for route in ("", "me/", "projects/", "runs/1/", "runs/1/versions/", "runs/1/updates/"):
        yield exchange(person, "GET", route)
    for route in ("runs/1/model/", "leaderboard/", "runs/2/"):
        yield exchange(person, "GET", route)
    device += "/second"
    yield exchange(device, "POST", "device/check-in/", {"polling": True})
    asked = {"protocol": 1, "hardware": _HARDWARE}
    yield (first := exchange(device, "POST", "work/", asked))
    last = first["answer"]["route"][-1]
    yield exchange(device, "GET", f"runs/1/blobs/{last['blob']['hash']}/")
    replica = {"run": 1, "version": last["version"]}
    yield exchange(device, "POST", "work/", asked | {"replica": replica})
    yield exchange(device, "POST", "device/leave/")


def send(url, said):
    headers = {"Authorization": f"Bearer {said['token']}"}
    options = {"json": said["body"], "headers": headers, "trust_env": False, "timeout": 60}
    return httpx.request(said["method"], url + said["route"], **options)


def _pack(folder, archive):
    def kept(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if any(map(Path(entry.name).match, _LEFT_OUT)) else entry

    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:xz") as tar:
        tar.add(folder, folder.name, filter=kept)
    archive.write_bytes(content.getvalue())


if __name__ == "__main__":
    django.setup()
    from tests.formats.surface import surface

    shutil.rmtree(release := Path(sys.argv[1]), ignore_errors=True)
    release.mkdir(parents=True)
    (release / "public.json").write_text(json.dumps(surface(), indent=1) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        record(release, Path(scratch))
