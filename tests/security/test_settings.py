"""What the environment's variables make of the site."""

import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from barnraise.client import transport
from barnraise.protocol.errors import BarnraiseError
from barnraise_web.config import environment
from barnraise_web.config.variables import Variables, read_variables, warnings_of_unknown
from tests.e2e.processes import Process

PROBE = """
import json
import django
django.setup()
from django.conf import settings
from django.core.management import call_command
from django.test import Client
call_command("check", deploy=True, fail_level="DEBUG")
def get(path, **options):
    answer = Client().get(path, **options)
    secure = [cookie["secure"] for cookie in answer.cookies.values()]
    return {"status": answer.status_code, "secure": secure, **answer.headers}
host = {"Host": "train.example.org"}
print(json.dumps([
    get("/accounts/password/reset/", secure=True, headers=host),
    get("/projects/", headers={"Host": "localhost"}),
    get("/healthz", headers={"Host": "localhost"}),
    get("/", headers=host | {"X-Forwarded-Proto": "https"}),
    settings.SILENCED_SYSTEM_CHECKS,
]))
"""


def test_a_site_with_an_https_address_passes_djangos_checks_for_deployment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(environment.PREFIX)]:
        monkeypatch.delenv(name)
    (tmp_path / "url").write_text("https://train.example.org\n")
    monkeypatch.setenv("BARNRAISE_PUBLIC_URL_FILE", str(tmp_path / "url"))
    monkeypatch.setenv("BARNRAISE_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "barnraise_web.config.settings")
    probe = Process(["-c", PROBE], tmp_path / "log", command=[sys.executable])
    assert probe.popen.wait() == 0, probe.output
    assert "no issues (0 silenced)" in probe.output
    page, plain, health, unbelieved, silenced = json.loads(probe.expect(r"(?m)^\[.*")[0])
    assert (page["status"], page["secure"], silenced) == (200, [True], [])
    assert page["Strict-Transport-Security"].startswith("max-age=15552000;")
    assert plain["Location"] == "https://train.example.org/projects/"
    assert (health["status"], unbelieved["status"]) == (200, 400)


def test_any_variable_can_come_from_a_file_and_an_option_outranks_it(tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("two words\n")
    monkeypatch.setenv("BARNRAISE_SMTP_PASSWORD_FILE", str(tmp_path / "secret"))
    assert read_variables().smtp_password == "two words"
    monkeypatch.setenv("BARNRAISE_SMTP_PASSWORD", "another")
    with pytest.raises(BarnraiseError, match="not both"):
        read_variables()
    environment.override("SMTP_PASSWORD", "given")
    assert read_variables().smtp_password == "given"


@pytest.mark.parametrize(
    ("content", "flaw"),
    [(None, "No such file"), (b"\n", "empty"), (b"\xff", "not UTF-8"), (b"x" * 2**20, "over 1 MB")],
    ids=range(4),
)
def test_a_file_that_gives_no_value_is_named(tmp_path, monkeypatch, content, flaw):
    if content:
        (tmp_path / "key").write_bytes(content)
    monkeypatch.setenv("BARNRAISE_SECRET_KEY_FILE", str(tmp_path / "key"))
    with pytest.raises(BarnraiseError, match=f"BARNRAISE_SECRET_KEY_FILE names: .*{flaw}"):
        environment.text("SECRET_KEY")


def settings_for(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setenv(environment.PREFIX + name, value)
    return read_variables()


@pytest.mark.parametrize(
    ("values", "signup", "tabs"),
    [
        ({}, "open", "guests"),
        ({"SIGNUP": "invitation"}, "invitation", "accounts"),
        ({"SIGNUP": "invitation", "TABS": "guests"}, "invitation", "guests"),
        ({"SIGNUP_DOMAINS": "@Lab.example, b.example", "SMTP_HOST": "mail"}, "domain", "accounts"),
    ],
)
def test_guests_are_off_by_default_unless_sign_up_is_open(monkeypatch, values, signup, tabs):
    found = settings_for(monkeypatch, **values)
    assert (found.signup_policy, found.tab_policy) == (signup, tabs)


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"SIGNUP": "domain"}, "go together"),
        ({"SIGNUP": "open", "SIGNUP_DOMAINS": "lab.example"}, "go together"),
        ({"SIGNUP_DOMAINS": "lab.example"}, "must confirm addresses"),
        ({"SIGNUP_DOMAINS": "*.example"}, "whole domains"),
        ({"OIDC_CLIENT_ID": "site"}, "needs both"),
        ({"OIDC_CLIENT_ID": "site", "OIDC_ISSUER": "http://login.example"}, "such as https"),
    ],
)
def test_rules_for_joining_that_cannot_hold_are_refused(monkeypatch, values, remedy):
    with pytest.raises(BarnraiseError, match=remedy):
        settings_for(monkeypatch, **values)


@pytest.mark.parametrize("password", ["pa/ss#word", "12/ssword", "12?ssword", "pass#word"])
def test_an_address_whose_password_is_cut_short_is_refused_unquoted(monkeypatch, password):
    monkeypatch.setenv("BARNRAISE_REDIS_URL", f"redis://:{password}@127.0.0.1:6379/0")
    with pytest.raises(BarnraiseError, match="percent-encoded") as refusal:
        read_variables()
    assert password not in str(refusal.value)
    monkeypatch.setenv("BARNRAISE_REDIS_URL", f"redis://:{quote(password, '')}@127.0.0.1:6379/0")
    assert read_variables().redis_url


def test_a_misspelt_variable_is_named_with_the_nearest(monkeypatch):
    for name in ("SIGN_UP", "TERMS_FILE", "MACHINE"):
        monkeypatch.setenv(environment.PREFIX + name, "invitation")
    (warning,) = warnings_of_unknown()
    assert warning.startswith("BARNRAISE_SIGN_UP ")
    assert warning.endswith(" BARNRAISE_SIGNUP.")


@pytest.mark.parametrize(
    ("cause", "advice"),
    [("unable to get local issuer certificate", "SSL_CERT_FILE"), ("has expired", "clock")],
)
def test_advice_fits_what_is_wrong_with_a_certificate(cause, advice):
    error = httpx.ConnectError(f"[SSL: CERTIFICATE_VERIFY_FAILED] {cause}")
    assert advice in transport._advice_for(error)


def test_the_docs_name_every_variable():
    docs = " ".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))
    named = {
        name.lower() for name in re.findall(r"`(?:BARNRAISE_)?([A-Z0-9_]+?)(?:_FILE)?[`=]", docs)
    }
    assert set(Variables.model_fields) - named == set()
