"""A page that shows a new secret can be reloaded, and the site stores none in the clear."""

import io
import re
import time
from unittest import mock

import pytest
from django.contrib.sessions.models import Session
from django.core.management import call_command

from barnraise_web.accounts.teams import services as teams
from barnraise_web.pages.revealing import SHOWN_MINUTES
from tests.factories import PASSWORD
from tests.visiting import Visitor

_SECRET = r"(?:brn|whsec)_[\w+/=-]+"


def is_stored(secret):
    call_command("dumpdata", stdout=(rows := io.StringIO()))
    return secret in f"{rows.getvalue()} {[each.get_decoded() for each in Session.objects.all()]}"


@pytest.mark.parametrize(
    ("url", "button", "typed"),
    [
        ("/dashboard/tokens/new/", "Make the token", {"name": "cluster"}),
        ("/contribute/", "Make a link token", {}),
        ("/teams/owls/enrol/", "Make the token", {"name": "lab"}),
        ("/projects/owner/barn/webhooks/new/", "Add a webhook", {"url": "https://example.org/"}),
    ],
)
def test_a_reload_shows_the_same_secret_for_a_while(url, button, typed, project, owner):
    teams.found(owner, "Owls")
    page = (visitor := Visitor(owner)).open(url).press(button, **typed)
    [secret] = re.findall(_SECRET, page.text)
    assert re.findall(_SECRET, page.reload().text) == [secret]
    assert owner.tokens.count() + project.webhooks.count() == 1
    assert not is_stored(secret)
    assert secret not in str(visitor.client.cookies)

    with mock.patch("time.time", return_value=time.time() + 60 * SHOWN_MINUTES + 2):
        assert secret not in page.reload().text
    page.press("Sign out")
    visitor.client.force_login(owner)
    assert "If you have lost it" in page.reload().text


def test_a_reload_shows_the_same_key_for_a_second_factor(owner):
    signing_in = Visitor().open("/accounts/2fa/totp/activate/")
    page = signing_in.press(signing_in.buttons[-1], login="owner", password=PASSWORD)
    page = page.press("Confirm", password=PASSWORD)
    [key] = re.findall(r"<code>([A-Z2-7]{32})</code>", page.text)
    assert key in page.reload().text
    assert key in page.press("Turn on", code="wrong").text
    assert not is_stored(key)
