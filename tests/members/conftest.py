import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network

import pytest
from django.test import Client


@pytest.fixture
def as_user():
    def signed_in(user):
        client = Client()
        if user:
            client.force_login(user)
        return client

    return signed_in


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.headers, body))
        if self.server.status:
            self.send_response(self.server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            return
        try:  # An answer that never ends, and never pauses for long.
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
            while not self.server.ended.wait(0.02):
                self.wfile.write(b"x")
        except OSError:
            pass

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(settings):
    """A webhook's other end on loopback, which the site is allowed to reach."""
    settings.OUTBOUND_NETWORKS = [ip_network("127.0.0.1")]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.requests, server.status, server.ended = [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()
