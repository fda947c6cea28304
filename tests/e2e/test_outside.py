"""The real site with a mail server, a web server and a hub, all on loopback and behind TLS."""

import email
import email.policy
import json
import re
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.e2e.processes import PASSWORD, Site, barnraise, wait_for
from tests.production.services import free_ports
from tests.samples import prose, write_recipe
from tests.servers import COMMIT, certify, serving

pytestmark = pytest.mark.long

LOGIN = (b"barn", b"the password of the mail server")


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if not session.authenticated:
            return "530 Sign in first"
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def mail_server(security, tls):
    """It takes mail only inside TLS, from someone who has signed in. Gives the site's settings."""
    (port,), mailbox = free_ports(1), Mailbox()
    starting = {"tls_context": tls, "require_starttls": True}
    server = Controller(
        mailbox,
        hostname="127.0.0.1",
        port=port,
        server_hostname="lab",
        ready_timeout=60,
        authenticator=lambda *given: AuthResult(success=given[-1] == LOGIN, handled=False),
        **(starting if security == "starttls" else {"ssl_context": tls, "auth_require_tls": False}),
    )
    server.start()
    settings = {"HOST": "127.0.0.1", "PORT": port, "SECURITY": security}
    settings |= {"USER": LOGIN[0].decode(), "PASSWORD": LOGIN[1].decode()}
    try:
        yield mailbox, {f"BARNRAISE_SMTP_{name}": value for name, value in settings.items()}
    finally:
        server.stop()


@contextmanager
def site_in_a_lab(folder, security):
    tls = certify(folder)
    with serving(tls) as web, serving(tls) as hub, mail_server(security, tls) as (mailbox, mail):
        trust = {
            "BARNRAISE_CA_FILE": folder / "lab.pem",
            "BARNRAISE_OUTBOUND_NETWORKS": "127.0.0.1/32",
            "HF_ENDPOINT": hub.url,
            "HF_HUB_OFFLINE": 0,
            "no_proxy": "127.0.0.1",
        }
        with closing(Site(folder, **mail, **trust)) as site:
            yield SimpleNamespace(site=site.start(), web=web, hub=hub, mailbox=mailbox)
        assert "Traceback" not in site.server.output, site.server.output


def sign_up_and_confirm(lab):
    with httpx.Client(base_url=lab.site.url, trust_env=False, timeout=60) as browser:

        def submit(url, **form):
            browser.get(url).raise_for_status()
            browser.post(url, data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})

        submit("/accounts/signup/", username="zoe", email="zoe@example.org", password1=PASSWORD)
        [message] = wait_for(lambda: lab.mailbox, "the mail", 120)
        assert (message["To"], message["Subject"][:12]) == ("zoe@example.org", "[Barnraise] ")
        submit(re.search(r"http\S+/confirm-email/\S+", message.get_content())[0])
    assert lab.site.rows("select verified from account_emailaddress") == [(1,)]


def test_a_mail_password_that_could_never_be_sent_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setenv("BARNRAISE_SMTP_PASSWORD", "pässword")
    refused = barnraise("manage", "--data-dir", tmp_path, "check", check=False)
    assert (refused.returncode, "only ASCII" in refused.stderr) == (1, True)


def test_mail_goes_over_tls_from_the_first_byte(tmp_path):
    with site_in_a_lab(tmp_path, "tls") as lab:
        sign_up_and_confirm(lab)


def test_mail_goes_by_starttls_and_a_run_gets_its_data_from_an_address_and_a_hub(tmp_path):
    with site_in_a_lab(tmp_path, "starttls") as lab:
        sign_up_and_confirm(lab)
        site, web, hub = lab.site, lab.web, lab.hub
        web.answers["/latest"] = (302, {"Location": "/notes.txt"}, b"")
        web.answers["/notes.txt"] = (200, {}, prose().encode())
        rows = [json.dumps({"text": f"Tale {n}. {prose()[n : n + 200]}"}) for n in range(90)]
        files = {"train-0.jsonl": rows[:40], "train-1.jsonl": rows[40:70], "test.jsonl": rows[70:]}
        hub.publish(
            "lab/tales", {n: "\n".join(r).encode() for n, r in files.items()}, license="mit"
        )
        # A hub sends large files from another host.
        moved = f"/datasets/lab/tales/resolve/{COMMIT}/train-1.jsonl"
        web.answers["/stored"] = hub.answers[moved]
        hub.answers[moved] = (302, {"Location": f"{web.url}/stored"}, b"")

        home, token = tmp_path / "scientist", site.account("scientist", admin=True)
        barnraise("login", site.url, "--token", token, home=home)
        addresses = [f"{web.url}/latest?signature=secret", "hf://datasets/lab/tales"]
        recipe = write_recipe(tmp_path, data={"files": addresses})
        run = json.loads(barnraise("submit", recipe, "--yes", "--json", home=home).stdout)
        assert run["state"] == "running"
        preview = json.loads(barnraise("preview", run["id"], "--json", home=home).stdout)
        assert [
            (s["origin"], s["licence"], s["survey"]["records"]) for s in preview["sources"]
        ] == [
            (f"{web.url}/latest", "", 1),
            (f"hf://datasets/lab/tales@{COMMIT}", "mit", 70),
        ]
