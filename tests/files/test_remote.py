"""Fetching from an address and from the hub, both of which are a server on loopback."""

import gzip
import ipaddress
import shutil
import ssl
import zipfile

import httpx
import pytest

from barnraise.data import remote
from barnraise.data.remote import fetching, hub_datasets
from barnraise.data.remote.hub_splits import choose_files
from barnraise.protocol.errors import RefusedError
from tests.servers import COMMIT, certify, serving


@pytest.fixture
def fetch(tmp_path):
    (tmp_path / "in").mkdir()
    with httpx.Client(trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as client:
        yield lambda address, **more: remote.fetch(address, tmp_path / "in", client, 1_000, **more)


def test_an_address_is_followed_named_and_kept_without_its_secrets(server, fetch):
    named = {"Content-Disposition": "attachment; filename*=UTF-8''..%2Fcaf%C3%A9.csv"}
    server.answers = {"/get": (302, {"Location": "/a%20b.txt"}, b""), "/a b.txt": (200, {}, b"hi")}
    server.answers["/named"] = (200, named | {"Content-Encoding": "gzip"}, gzip.compress(b"a,b"))
    got = fetch(server.url.replace("//", "//me:secret@") + "/get?signature=secret")
    assert (got.name, got.origin, got.path.read_bytes()) == ("a b.txt", f"{server.url}/get", b"hi")
    got = fetch(f"{server.url}/named")
    assert (got.name, got.path.read_bytes()) == ("café.csv", b"a,b")


def test_a_bad_answer_is_refused_with_its_cause_and_leaves_nothing(server, fetch, tmp_path):
    for cause, answer in {
        "status 403": (403, {}, b""),
        "redirects more than 10": (302, {"Location": "/a"}, b""),
        "not an address": (302, {"Location": "file:///a"}, b""),
        "larger than the 1 kB": (200, {"Content-Length": "1001"}, b""),
        "larger than": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 100_000)),
        "not asked for": (200, {"Content-Encoding": "gzip, gzip"}, b""),
        "Cannot fetch": (200, {"Content-Length": "9"}, b"short"),
        "is a web page": (200, {}, b"\n<!DOCTYPE html>"),
    }.items():
        server.answers["/a"] = answer
        with pytest.raises(RefusedError, match=cause):
            fetch(f"{server.url}/a")
        assert not list((tmp_path / "in").iterdir())


def test_a_server_that_drips_is_given_up_on(monkeypatch):
    clock = iter([0, 0, 30, 100])
    monkeypatch.setattr(fetching, "time", type("Clock", (), {"monotonic": clock.__next__}))
    chunks = fetching.Allowance("it", 100).spend([b"a", b"b"])
    assert next(chunks) == b"a"
    with pytest.raises(RefusedError, match="too slowly"):
        next(chunks)


def test_plain_http_is_for_loopback_and_the_operators_networks(tmp_path):
    """The client is a mock, so none of these addresses is contacted."""

    def answer(request):
        moved = {"Location": "http://192.0.2.1/a.txt"}
        return httpx.Response(302 if request.url.scheme == "https" else 200, headers=moved)

    client = httpx.Client(transport=httpx.MockTransport(answer))
    for address in ("http://192.0.2.1/a.txt", "https://192.0.2.1/a.txt"):
        with pytest.raises(RefusedError, match="plain http"):
            remote.fetch(address, tmp_path, client, 9)
        networks = [ipaddress.ip_network("192.0.2.0/24")]
        assert remote.fetch(address, tmp_path, client, 9, plain_networks=networks).name == "a.txt"


@pytest.mark.skipif(not shutil.which("openssl"), reason="A certificate is made with openssl.")
def test_https_needs_a_certificate_that_is_trusted(fetch, tmp_path):
    tls, known = certify(tmp_path), tmp_path / "lab.pem"
    trusting = httpx.Client(verify=ssl.create_default_context(cafile=known), mounts={})
    with serving(tls) as server, trusting:
        server.answers["/a.txt"] = (200, {}, b"sealed")
        address = f"{server.url}/a.txt"
        assert remote.fetch(address, tmp_path, trusting, 9).path.read_bytes() == b"sealed"
        with pytest.raises(RefusedError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch(address)


def test_addresses_as_people_paste_them():
    page = "https://huggingface.co/datasets/a/b"
    for pasted, meant in {
        "hf://datasets/a/b/": "",
        "hf://datasets/a/b@refs/convert/parquet/x/*.parquet": "@refs/convert/parquet/x/*.parquet",
        f"{page}?row=3": "",
        f"{page}/blob/v1/my%20data.csv": "@v1/my data.csv",
        f"{page}/viewer/main/train": "/main",
    }.items():
        assert remote.is_remote(pasted)
        assert str(hub_datasets.parse(pasted)) == f"hf://datasets/a/b{meant}"
    assert not remote.is_remote("data/https.txt")
    bad = ["", "a.csv", "https://", "https://[", "https://a:99999", "https://a\n", "hf://a/b"]
    for address in [*bad, f"{page}/viewer/main/test", "hf://datasets/a/b@..", "https://" * 999]:
        with pytest.raises(RefusedError, match=r"address|revision"):
            remote.check_address(address)


def test_which_of_a_datasets_files_are_meant():
    def choose(files, path="", card=None):
        try:
            return " ".join(choose_files("a/b", path, ["README.md", *files.split()], card))
        except RefusedError as refusal:
            return refusal.reason

    two = "x/train.csv x/test.csv y/train.csv"
    card = [{"config_name": "one", "data_files": [{"split": "train", "path": "x/**/test.*"}]}]
    assert choose("a.csv b.csv dataset_infos.json b.py .hidden/c.csv") == "a.csv b.csv"
    assert choose("train/cat/1.png test/cat/2.png") == "train/cat/1.png"
    assert choose(two, "x") == choose(two, "x/train.csv") == "x/train.csv"
    assert choose(two, "*/train.*") == "x/train.csv y/train.csv"
    assert choose(two, card=card) == choose(two, "one", [*card, {}]) == "x/test.csv"
    assert choose(two).endswith(
        "several configurations. Give hf://datasets/a/b/PATH, with one of: x, y."
    )
    assert choose(two, card=[*card, {}]).endswith("one of: one, default.")
    assert "no train split" in choose("test.csv")
    assert "no data files at z" in choose(two, "z")
    assert "loading script, which is never run" in choose("b.py")


def test_a_dataset_is_pinned_checked_and_zipped_the_same_each_time(server, fetch):
    files = {"d/train-0.csv": b"text\na", "d/train-1.csv": b"text\nb", "d/test.csv": b"x" * 1_001}
    server.publish("lab/notes", files, license=["mit", "cc0-1.0"])
    got = fetch("hf://datasets/lab/notes@main", hub_token="hf_secret")
    assert (got.name, got.licence) == ("notes.zip", "mit, cc0-1.0")
    assert got.origin == f"hf://datasets/lab/notes@{COMMIT}"
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer hf_secret"}
    with zipfile.ZipFile(got.path) as archive:
        assert [archive.read(name) for name in archive.namelist()] == [b"text\na", b"text\nb"]
    assert got.path.read_bytes() == fetch(got.origin).path.read_bytes()
    assert fetch("hf://datasets/lab/notes/d/train-1.csv").name == "notes-train-1.csv"

    server.answers[f"/datasets/lab/notes/resolve/{COMMIT}/d/train-1.csv"] = (200, {}, b"text\nc")
    server.answers["/api/datasets/lab/gated"] = (403, {"X-Error-Code": "GatedRepo"}, b"")
    server.answers["/api/datasets/lab/none"] = (404, {"X-Error-Code": "RepoNotFound"}, b"")
    server.answers["/api/datasets/lab/odd"] = (200, {}, b"<html>")
    for name, cause in {
        "notes": "came damaged",
        "notes/d/test.csv": "larger than",
        "notes@v9": "status 404",
        "gated": "is gated",
        "none": "has no dataset",
        "odd": "not a hub's",
    }.items():
        with pytest.raises(RefusedError, match=cause):
            fetch(f"hf://datasets/lab/{name}")
