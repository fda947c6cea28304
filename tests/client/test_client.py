"""The client against servers that misbehave."""

import hashlib
import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from barnraise.client import BarnraiseError, Client, UnreachableError
from barnraise.client.addresses import site_url
from barnraise.client.credentials import Credentials, save_credentials
from barnraise.home import home_folder


@pytest.fixture
def answers():
    """A client, and the list of (status, body) that its server gives in turn."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = queue.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with Client(f"127.0.0.1:{server.server_port}") as client:
            yield client, queue
        server.shutdown()


def listing(name):
    file = {"name": name, "hash": hashlib.sha256(b"good").hexdigest(), "size": 4}
    return 200, json.dumps({"version": 1, "hash": "", "files": [file], "texts": {}}).encode()


@pytest.mark.parametrize("body", [b"evil", b"goo", b"good" * 100_000], ids=len)
def test_a_damaged_download_leaves_the_old_file(answers, tmp_path, body):
    client, queue = answers
    (tmp_path / "out").mkdir()
    (tmp_path / "out/config.json").write_bytes(b"old")
    queue += [listing("config.json"), (200, body)]
    with pytest.raises(UnreachableError):
        client.export(1, tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["../escape", "/escape", "..", ".bashrc"])
def test_a_site_cannot_write_outside_the_folder(answers, tmp_path, name):
    client, queue = answers
    queue.append(listing(name))
    with pytest.raises(BarnraiseError, match="not allowed"):
        client.export(1, tmp_path / "out")


@pytest.mark.parametrize(
    ("status", "cause"), [(200, "not answer as a Barnraise"), (404, "status 404"), (502, "later")]
)
def test_another_kind_of_server_is_named_as_such(answers, status, cause):
    client, queue = answers
    queue.append((status, b"<html>"))
    with pytest.raises(UnreachableError, match=cause):
        client.run(1)


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" https://train.example.org/contribute/ ", "https://train.example.org"),
        ("train.example.org", "https://train.example.org"),
        ("localhost:8000", "http://localhost:8000"),
        ("HTTP://[::1]:80?x", "http://[::1]:80"),
    ],
)
def test_addresses_as_people_paste_them(typed, url):
    assert site_url(typed) == url


@pytest.mark.parametrize("typed", ["", "http://", "a b", "localhost:99999", "http://[", "me@host"])
def test_what_is_no_address_is_refused(typed):
    with pytest.raises(BarnraiseError, match="not a site's address"):
        site_url(typed)


def test_a_stored_token_is_private():
    save_credentials("login", Credentials(url="http://localhost", token="brn_x"))
    assert stat.S_IMODE((home_folder() / "login.json").stat().st_mode) == 0o600
