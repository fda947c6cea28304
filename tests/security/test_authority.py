"""A private certificate authority, for each kind of connection that the site makes."""

import ipaddress
import socket
import ssl

import boto3
import pytest
from allauth.socialaccount.adapter import get_adapter
from botocore.config import Config
from django.core.mail import get_connection
from huggingface_hub.utils._http import default_client_factory

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import authority
from barnraise_web.infra.outbound import guarded_client
from tests.servers import certify, serving


def fetching(client):
    def fetch(port):
        with client() as http:
            http.get(f"https://127.0.0.1:{port}/").raise_for_status()

    return fetch


def use_storage(port):
    keys = {"aws_access_key_id": "key", "aws_secret_access_key": "secret", "region_name": "here"}
    once = Config(retries={"total_max_attempts": 1})
    url = f"https://127.0.0.1:{port}"
    boto3.Session(**keys).client("s3", endpoint_url=url, config=once).head_bucket(Bucket="blobs")


def greet_for_mail(port):
    context = get_connection("django.core.mail.backends.smtp.EmailBackend").ssl_context
    with socket.create_connection(("127.0.0.1", port)) as plain:
        context.wrap_socket(plain, server_hostname="127.0.0.1").close()


CONNECTIONS = [
    fetching(guarded_client),
    fetching(lambda: get_adapter().get_requests_session()),
    fetching(default_client_factory),
    use_storage,
    greet_for_mail,
]


@pytest.fixture
def port(tmp_path, monkeypatch, settings):
    for name in authority._READERS:
        monkeypatch.setenv(name, "")  # So that it is put back.
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings.OUTBOUND_NETWORKS = [ipaddress.ip_network("127.0.0.1")]
    with serving(certify(tmp_path)) as server:
        server.answers = dict.fromkeys(["/", "/blobs"], (200, {"Content-Length": 0}, b""))
        yield server.server_port


def test_it_is_trusted_everywhere_once_named_and_the_public_ones_stay(port, tmp_path, monkeypatch):
    for connect in CONNECTIONS:
        with pytest.raises(Exception, match=r"(?i)certificate"):
            connect(port)
    monkeypatch.setenv("BARNRAISE_CA_FILE", str(tmp_path / "lab.pem"))
    authority.trust(tmp_path)
    for connect in CONNECTIONS:
        connect(port)
    assert ssl.create_default_context().cert_store_stats()["x509_ca"] > 100


def test_a_file_without_a_certificate_is_refused(tmp_path, monkeypatch):
    (tmp_path / "lab.pem").write_text("a key, perhaps")
    monkeypatch.setenv("BARNRAISE_CA_FILE", str(tmp_path / "lab.pem"))
    with pytest.raises(BarnraiseError, match="holds no certificate"):
        authority.trust(tmp_path)
