"""The real server, spoken to over real sockets."""

import ipaddress
import socket
import uuid
from dataclasses import replace
from http.client import HTTPResponse
from urllib.parse import urlsplit

import httpx
import pytest

from barnraise_web.accounts import linking
from barnraise_web.config.variables import read_variables
from tests.factories import Volunteer, api_token

FILES = "/api/v1/projects/owner/barn/files/"


def answer_to_headers(url, path, size, token=None):
    """No byte of the body is ever sent, so a server that waited for one would never answer."""
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection:
        lines = [f"PUT {path} HTTP/1.1", "Host: localhost", f"Content-Length: {size}"]
        lines += [f"Authorization: Bearer {token}"] * bool(token)
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        with HTTPResponse(connection) as response:
            response.begin()
            return response.status


def test_an_upload_without_the_right_or_too_large_is_refused_by_its_headers(serve, run, stranger):
    device, url = Volunteer(), serve()
    update = f"/api/v1/leases/{device.take_lease(steps=1).id}/update/"
    piece = f"/projects/owner/barn/uploads/{uuid.uuid4()}/"
    for size in (1, 10**9):
        for path in (FILES, update, f"/api/v1{piece}", f"/api/v1/errands/{uuid.uuid4()}/replay/"):
            assert answer_to_headers(url, path, size) == 401
            assert answer_to_headers(url, path, size, "brn_unknown") == 401
        assert answer_to_headers(url, piece, size) == 403
        assert answer_to_headers(url, FILES, size, api_token(stranger)) == 403
        assert answer_to_headers(url, update, size, Volunteer().token) == 403
    assert answer_to_headers(url, update, run.max_update_bytes + 1, device.token) == 413
    assert answer_to_headers(url, FILES, 10**12, api_token(run.project.owner)) == 413
    assert answer_to_headers(url, "/accounts/login/", 10**7) == 413


@pytest.mark.parametrize(
    ("trusted", "second", "is_another"),
    [
        ("127.0.0.0/8", "192.0.2.2", True),
        ("127.0.0.0/8", "::ffff:192.0.2.1", False),
        ("127.0.0.0/8", "192.0.2.2, 192.0.2.1", False),  # The client wrote the first itself.
        ("127.0.0.1, 10.0.0.0/8", "192.0.2.1, 10.1.1.1", False),  # Through two proxies.
        ("10.0.0.0/8", "192.0.2.2", False),
        ("none", "192.0.2.2", False),
    ],
)
def test_only_a_trusted_proxy_says_who_the_client_is(
    serve, settings, monkeypatch, trusted, second, is_another
):
    monkeypatch.setenv("BARNRAISE_TRUSTED_PROXIES", trusted)
    settings.TRUSTED_PROXIES = read_variables().trusted_proxies
    settings.ACCOUNT_RATE_LIMITS = {"signup": "1/m/ip"}
    monkeypatch.setattr(linking, "STARTS", replace(linking.STARTS, count=1))
    is_believed = any(ipaddress.ip_address("127.0.0.1") in n for n in settings.TRUSTED_PROXIES)
    with httpx.Client(base_url=serve(), trust_env=False, verify=False) as http:
        index = http.get("/api/v1/", headers={"X-Forwarded-Proto": "https"}).json()
        assert index["schema"].startswith("https:") == is_believed
        form = {"csrfmiddlewaretoken": http.get("/accounts/signup/").cookies["csrftoken"]}
        for http.headers["X-Forwarded-For"], allowed in (("192.0.2.1", True), (second, is_another)):
            ours = http.post("/api/v1/link/", json={"purpose": "device", "name": "pc"})
            allauths = http.post("/accounts/signup/", data=form)
            assert (ours.status_code, allauths.status_code) == (
                (201, 200) if allowed else (429, 429)
            )


def test_every_answer_has_a_strict_policy_and_only_a_tabs_allows_webassembly(serve, settings):
    settings.STORAGE_ORIGIN = "https://s3.example.org"
    with httpx.Client(base_url=serve(), trust_env=False, verify=False) as http:
        pages = ("/", "/accounts/login/", "/admin/login/", "/nowhere", "/api/v1/")
        workers = ("/contribute/", "/static/barnraise/site.js")
        policies = {p: http.get(p).headers["Content-Security-Policy"] for p in pages + workers}
    for path, policy in policies.items():
        assert policy.startswith("default-src 'none';")
        assert "'unsafe-" not in policy
        assert ("'wasm-unsafe-eval'" in policy) == (path in workers)
    assert "connect-src 'self' https://s3.example.org;" in policies["/"]
