"""`doctor`, on a sound machine and with each fault. tests/e2e/ has it meet a real site."""

import json
import shutil
import ssl
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from barnraise.client import addresses
from barnraise.client.credentials import Credentials, save_credentials
from barnraise.home import home_folder
from barnraise.upkeep.doctor import computing, network, vectors
from barnraise.upkeep.doctor.computing import TorchFacts, check_build
from barnraise.upkeep.doctor.disk import check_disk
from barnraise.upkeep.installer.cards import Card
from tests.servers import Server

INDEX = b'{"protocol": 1, "agent": ""}'
FACTS = TorchFacts(version="2.13.0", build="cpu", devices=["the processor"])


def by_check(url, token=None):
    return {finding.check: finding for finding in network.check_network(url, token, False)}


def stand_in_child(monkeypatch, *lines, then=""):
    code = f"print({chr(10).join(lines)!r}, flush=True); {then}"
    monkeypatch.setattr(computing, "CHILD", [sys.executable, "-c", code])


def test_a_sound_machine_passes_before_it_is_linked(command, user):
    status, output = command("doctor", "--json")
    report = json.loads(output)
    statuses = {check["check"]: check["status"] for check in report["checks"]}
    assert (status, report["ok"]) == (0, True), output
    assert (statuses["arithmetic"], statuses["site"], statuses["token"]) == (
        "ok",
        "skipped",
        "skipped",
    )
    assert not home_folder().exists()


@pytest.mark.parametrize(
    ("part", "error", "fault"),
    [("product", 2**-23, "matrix product"), ("patched", 2**-23, "patch"), ("losses", 0.01, "loss")],
)
def test_wrong_sums_are_noticed(part, error, fault, monkeypatch):
    right = getattr(vectors, part)
    monkeypatch.setattr(vectors, part, lambda *given: torch.as_tensor(right(*given)) * (1 + error))
    assert fault in vectors.fault_on(torch.device("cpu"))


def test_a_crash_is_put_down_to_its_device(monkeypatch):
    facts = FACTS.model_copy(update={"devices": ["the processor", "card 0", "card 1"]})
    lines = ["a driver's greeting", facts.model_dump_json(), '{"fault": ""}']
    stand_in_child(monkeypatch, *lines, then="exit('illegal address')")
    findings = list(computing.check_computing())
    assert [finding.status for finding in findings] == ["ok", "ok", "failed", "skipped"]
    assert findings[2].detail == "On card 0, the check ended with status 1: illegal address."

    stand_in_child(monkeypatch, then="import no_torch")
    assert "No module named" in next(computing.check_computing()).detail


@pytest.mark.parametrize(
    ("build", "card", "status", "words"),
    [
        ("cpu", Card("nvidia", "RTX 4090", 580, 8.9), "failed", "needs cu130"),
        ("cu130", Card("nvidia", "RTX 4090", 550, 8.9), "failed", "needs cu126"),
        ("cpu", Card("nvidia", "RTX 5090", 570, 12.0), "warning", "driver 580 or newer"),
        ("cpu", Card("nvidia", "K80", 470, 3.7), "warning", "no build"),
        ("rocm7.2", Card("amd", "AMD", target="gfx1100"), "failed", "groups render and video"),
    ],
)
def test_a_card_that_torch_does_not_drive(build, card, status, words):
    finding = check_build(FACTS.model_copy(update={"build": build}), [card])
    assert (finding.status, words in finding.detail + finding.remedy) == (status, True)


def test_the_disk(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert "Cannot write" in check_disk(tmp_path / "file/home", 1e10).detail
    for free, status in [(1e8, "failed"), (5e9, "warning"), (2e10, "ok")]:
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert check_disk(tmp_path / "home", 1e10).status == status


def test_the_clock():
    assert network.check_clock("Thu, 01 Jan 1970 01:00:00 GMT", 3_630).status == "ok"
    assert "60 min behind" in network.check_clock("Thu, 01 Jan 1970 01:00:00 GMT", 0).detail
    assert network.check_clock("", 0).status == "skipped"


def test_each_fault_comes_with_its_remedy(command, server, monkeypatch):
    stand_in_child(monkeypatch, FACTS.model_dump_json(), '{"fault": ""}')
    save_credentials("device", Credentials(url=server.url, token="brn_token"))
    (home_folder() / "settings.toml").write_text("disk_gb = 'much'")
    server.answers["/api/v1/"] = (200, {}, INDEX.replace(b"1", b"99"))
    server.answers["/api/v1/me/"] = (401, {}, b'{"code": "x", "reason": "Revoked.\\u001b[2J"}')
    status, output = command("doctor")
    assert status == 1
    for words in ("disk_gb", "barnraise update", "the agent polls", f"barnraise link {server.url}"):
        assert words in output
    assert "\x1b" not in output

    server.requests.clear()
    command("doctor", server.url.replace("127.0.0.1", "localhost"))
    assert server.requests
    assert not any("Authorization" in headers for _, headers in server.requests)

    server.answers["/api/v1/"] = (302, {"Location": "/hotel-sign-in"}, b"")
    assert "/hotel-sign-in" in by_check(server.url)["site"].detail


def test_a_proxy_is_checked_and_its_password_never_shown(server, monkeypatch):
    def through(proxy):
        monkeypatch.setenv("http_proxy", proxy)
        findings = by_check(server.url)
        assert "hush" not in repr(findings)
        return findings

    for module in (network, addresses):
        monkeypatch.setattr(module, "is_loopback", lambda _: False)
    address = server.url.removeprefix("http://")
    with Server() as ended:
        unused = ended.url.removeprefix("http://")
    for proxy in (f"ada:hush@{unused}", f"http://ada:hush/x@{address}", f"ftp://a:hush@{address}"):
        assert through(proxy)["proxy"].status == "failed"
    server.answers["/api/v1/"] = [(407, {}, b""), (200, {}, INDEX)]
    assert "USER:PASSWORD" in through(f"http://ada:hush@{address}")["site"].remedy
    findings = through(f"http://ada:hush@{address}")
    assert (findings["proxy"].status, findings["websocket"].status) == ("ok", "warning")
    assert "Proxy-Authorization" in server.requests[0][1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="A certificate is made with openssl.")
def test_a_certificate_that_is_not_trusted(tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Server() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = by_check(server.url.replace("http", "https"))["site"]
        server.shutdown()
    assert (site.status, "SSL_CERT_FILE" in site.remedy) == ("failed", True)
