"""deploy/, without Docker: the compose file's own processes, behind the real Caddyfile."""

import json
import os
import re
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import httpx
import pytest
import yaml
from botocore.config import Config
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from barnraise_web.config.celery import QUEUES
from tests.e2e.processes import PASSWORD, Process, wait_for
from tests.production import services

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
WEBS = COMPOSE["proxy"]["environment"]["PROXY_WEBS"].replace(":8000", "").split()
BUCKET = "an-operators-own-name"
CLIENT = "127.0.0.7"
# Caddy's own authority, so that it asks nobody for a certificate, and no ports but ours.
ON_LOOPBACK = "local_certs\ndefault_bind 127.0.0.1\nauto_https disable_redirects"


class Deployment:
    """Only addresses and paths differ from the compose file's. The services are the tests' own."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.running, self.all = folder, stack, {}, []
        self.secrets = folder / "secrets"
        subprocess.run([DEPLOY / "make-secrets.sh", self.secrets], check=True)
        site = services.new_site(services.shared())
        for name in ("DATABASE_URL", "REDIS_URL", "S3_SECRET_KEY"):
            path = self.secrets / name.lower().replace("_", "-")
            assert path.exists()
            path.write_text(site[f"BARNRAISE_{name}"])
        self.storage = site["BARNRAISE_S3_ENDPOINT"]
        port, other, *ports = services.free_ports(2 + len(WEBS))
        self.blobs_url = f"https://localhost:{other}"
        self.url, self.ports = f"https://localhost:{port}", dict(zip(WEBS, ports, strict=True))
        self.own = {
            "BARNRAISE_S3_BUCKET": f"{BUCKET}/{site['BARNRAISE_S3_BUCKET'].split('/')[1]}",
            "BARNRAISE_S3_ACCESS_KEY": services.ACCESS_KEY,
            "BARNRAISE_LOG_LEVEL": "info",
        }
        self.root = folder / "proxy/caddy/pki/authorities/local/root.crt"

    def environment(self, name):
        service = COMPOSE[name]
        given = {"BARNRAISE_PUBLIC_URL": self.url, "PROXY_OPTIONS": f"{ON_LOOPBACK}\ndebug"}
        given["BARNRAISE_S3_PUBLIC_ENDPOINT"] = self.blobs_url
        given["BARNRAISE_S3_BUCKET"] = self.own["BARNRAISE_S3_BUCKET"]
        places = {f"/run/secrets/{s}": str(self.secrets / s) for s in service.get("secrets", ())}
        places |= {f"{web}:8000": f"127.0.0.1:{port}" for web, port in self.ports.items()}
        places["storage:8333"] = urlsplit(self.storage).netloc
        places[COMPOSE["proxy"]["networks"]["default"]["ipv4_address"]] = "127.0.0.1"
        variables = {}
        for variable, value in service["environment"].items():
            value = re.sub(r"\$\{(\w+):[-?](.*)}", lambda m: given.get(m[1], m[2]), value)
            for theirs, ours in places.items():
                value = value.replace(theirs, ours)
            variables[variable] = value
        return variables

    def start(self, name):
        places = {"0.0.0.0": "127.0.0.1", "8000": self.ports.get(name)}
        arguments = [places.get(word, word) for word in COMPOSE[name]["command"]]
        own = self.own | {"BARNRAISE_DATA_DIR": self.folder / name, "PYTHONUNBUFFERED": 1}
        return self._spawn(name, arguments, **self.environment(name) | own)

    def start_proxy(self):
        homes = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"], self.folder / "proxy")
        arguments = ["run", "--config", DEPLOY / "Caddyfile"]
        variables = self.environment("proxy") | homes
        proxy = self._spawn("proxy", arguments, command=[services.program("caddy")], **variables)
        proxy.expect("certificate obtained successfully")
        return ssl.create_default_context(cafile=self.root)

    def _spawn(self, name, arguments, **options):
        process = Process(arguments, self.folder / f"{name}-{len(self.all)}.log", **options)
        self.stack.callback(process.kill)
        self.running[name] = process
        self.all.append(process)
        return process

    def client(self, trust):
        transport = httpx.HTTPTransport(verify=trust, local_address=CLIENT)
        client = httpx.Client(base_url=self.url, transport=transport, trust_env=False, timeout=120)
        return self.stack.enter_context(client)

    def s3(self, endpoint):
        keys = services.ACCESS_KEY, services.SECRET_KEY
        config = Config(signature_version="s3v4", s3={"addressing_style": "path"}, proxies={})
        session = boto3.Session(*keys, region_name="us-east-1")
        return session.client("s3", endpoint_url=endpoint, config=config)

    def requests_logged(self):
        lines = [line for process in self.all for line in process.output.splitlines()]
        return [json.loads(line) for line in lines if '"barnraise_web.requests"' in line]

    def metric(self, client, name, **labels):
        token = (self.secrets / "metrics-token").read_text()
        text = client.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


@pytest.fixture
def site(tmp_path, monkeypatch):
    if not services.program("caddy"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("See `make services` for Caddy.")
    for name in [name for name in os.environ if name.startswith("BARNRAISE_")]:
        monkeypatch.delenv(name)
    with ExitStack() as stack:
        yield Deployment(tmp_path, stack)


def test_compose_and_systemd_run_the_same_site():
    commands = [service.get("command", []) for service in COMPOSE.values()]
    assert {command[-1] for command in commands if "--queues" in command} == set(QUEUES)
    assert [name for name in COMPOSE if "web" in COMPOSE[name].get("command", [])] == WEBS
    target = (DEPLOY / "systemd/barnraise.target").read_text()
    assert set(re.findall(r"worker@(\w+)", target)) == set(QUEUES)
    plain = re.findall(r"^(\w+)=", (DEPLOY / "systemd/site.env").read_text(), re.MULTILINE)
    composed = {*COMPOSE["beat"]["environment"], *COMPOSE["proxy"]["environment"]}
    assert set(plain) == composed - {"PROXY_OPTIONS"}


@pytest.mark.production
def test_the_deployed_site_works_through_its_proxy_and_a_rolling_restart(site):
    storage = site.s3(site.storage)
    with suppress(storage.exceptions.BucketAlreadyExists):
        storage.create_bucket(Bucket=BUCKET)
    for process in [site.start(name) for name in (*WEBS, "beat", "general")]:
        process.expect("Barnraise")
    trust = site.start_proxy()
    client = site.client(trust)

    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        site.client(ssl.create_default_context()).get("/healthz")
    assert set(client.get("/readyz").raise_for_status().json()["checks"]) >= {"redis", "storage"}
    assert client.get("/metrics").status_code == 403
    headers = client.get("/contribute/").headers
    assert headers["Cross-Origin-Opener-Policy"] == "same-origin"
    assert headers["Cross-Origin-Embedder-Policy"] == "require-corp"
    assert site.blobs_url in headers["Content-Security-Policy"]

    sign_up(client)
    assert {cookie.name for cookie in client.cookies.jar} >= {"sessionid", "csrftoken"}
    assert all(cookie.secure for cookie in client.cookies.jar)
    client.get("/teams/", headers={"X-Forwarded-For": "127.0.0.9"})
    assert {entry["client"] for entry in site.requests_logged()} == {CLIENT}
    check_signed_addresses(site, client)

    wait_for(lambda: site.metric(client, "barnraise_queue_up", queue="general"), "a pulse", every=1)
    assert site.metric(client, "barnraise_beat_up") == 1
    assert site.metric(client, "barnraise_queue_up", queue="merging") == 0

    for _ in range(30):
        client.get("/install.sh")
    assert all("/install.sh" in site.running[name].output for name in WEBS)
    counted = {"name": "barnraise_requests_total", "route": "/install.sh"}
    # A scrape has its own process's counts at once, so it takes several to show both shared.
    wait_for(lambda: all(site.metric(client, **counted) == 30 for _ in range(10)), "all counts")

    token = client.post("/contribute/device/", headers=csrf(client)).json()["token"]
    with open_socket(site, trust, token) as socket:
        assert restart_in_turn(site, site.client(trust)) > 0
        with pytest.raises(ConnectionClosed):
            list(iter(lambda: socket.recv(60), None))
    with open_socket(site, trust, token):
        assert site.metric(client, **counted) == 30

    site.running[WEBS[0]].kill()
    assert all(client.post("/api/v1/work/").status_code == 401 for _ in range(10))

    link = site.client(trust).get(f"/invitations/{token}/?a={token}", headers={"Referer": token})
    assert token in link.headers["Location"]
    assert '"uri":"/invitations"' in site.running["proxy"].output
    kept = [token, PASSWORD, client.cookies["sessionid"], services.SECRET_KEY, "X-Amz-Signature="]
    assert not [secret for secret in kept for process in site.all if secret in process.output]


def csrf(client):
    return {"X-CSRFToken": client.cookies["csrftoken"], "Origin": str(client.base_url)}


def sign_up(client):
    client.get("/accounts/signup/")
    form = {"username": "ada", "email": "ada@example.org", "password1": PASSWORD}
    assert client.post("/accounts/signup/", data=form, headers=csrf(client)).status_code == 302


@contextmanager
def open_socket(site, trust, token):
    url, offers = f"{site.url.replace('https', 'wss')}/ws/device/", ["barnraise", f"bearer.{token}"]
    options = {"ssl": trust, "proxy": None, "origin": site.url, "open_timeout": 120}
    with connect(url, subprotocols=offers, **options) as socket:
        assert json.loads(socket.recv(120))["type"] == "welcome"
        yield socket


def check_signed_addresses(site, client):
    signer, content = site.s3(site.blobs_url), os.urandom(12_000_000)
    where = {"Bucket": BUCKET, "Key": f"{site.own['BARNRAISE_S3_BUCKET'].split('/')[1]}/a-page"}
    put = signer.generate_presigned_url("put_object", where | {"ContentLength": len(content)})
    asking = {"Origin": site.url, "Access-Control-Request-Method": "PUT"}
    assert client.options(put, headers=asking).headers["Access-Control-Allow-Origin"]
    assert client.put(put, content=content).status_code == 200

    get = signer.generate_presigned_url("get_object", where)
    rest = client.get(get, headers={"Range": "bytes=5-"})
    assert (rest.status_code, rest.content) == (206, content[5:])
    assert rest.headers["Content-Security-Policy"].startswith("sandbox")
    assert client.get(get.replace("a-page", "another")).status_code == 403
    assert client.get(get.partition("?")[0]).text.startswith("Only signed")


def restart_in_turn(site, client):
    """While a visitor keeps asking, and gets every answer. Returns how many that was."""
    done = threading.Event()

    def ask():
        count = 0
        while not done.wait(0.05):
            client.get("/signing-key.pem").raise_for_status()
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            for name in WEBS:
                site.running[name].popen.terminate()
                assert site.running[name].popen.wait(120) == 0
                site.start(name).expect("Barnraise is at")
        finally:
            done.set()
        return asking.result()
