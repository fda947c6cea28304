import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from tests.factories import api_client, api_token

COMMIT = "c0ffee" + "0" * 34


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((path, self.headers))
        answer = self.server.answers.get(path, (404, {}, b""))
        status, headers, body = answer.pop(0) if isinstance(answer, list) else answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """`answers` maps a path to (status, headers, body), or to a list of those to give in turn."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests = {}, []

    def publish(self, repo, files, **card):
        """A dataset, as the hub serves it."""
        siblings = []
        for name, content in files.items():
            size, digest = len(content), hashlib.sha256(content).hexdigest()
            lfs = {"size": size, "sha256": digest, "pointerSize": 1}
            siblings.append({"rfilename": name, "size": size, "lfs": lfs})
            self.answers[f"/datasets/{repo}/resolve/{COMMIT}/{name}"] = (200, {}, content)
        info = json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings, "cardData": card})
        for revision in ("", "/revision/main", f"/revision/{COMMIT}"):
            self.answers[f"/api/datasets/{repo}{revision}"] = (200, {}, info.encode())


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    look_up = socket.getaddrinfo

    def checked(host, *more, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A test was about to contact {host}.")
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """On loopback. It is the hub too: these are the constants that HF_ENDPOINT sets."""
    with Server() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def api(owner, project):
    """Calls a route below the project, as its owner."""
    client = api_client(api_token(owner))

    def call(method, route, body=None):
        url = f"/api/v1/projects/owner/barn/{route}"
        if body is None:
            return getattr(client, method)(url)
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        return getattr(client, method)(url, body, content_type=kind)

    return call
