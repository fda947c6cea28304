"""No page, message or mail has allauth's own words."""

import gettext
import html
import re
from pathlib import Path

import allauth
from django.urls import URLPattern, get_resolver, reverse
from django.utils.regex_helper import normalize

from barnraise_web.accounts import wording
from barnraise_web.accounts.models import OutgoingMail
from tests.factories import PASSWORD
from tests.visiting import Visitor

ALLAUTH = Path(allauth.__file__).parent
_PLAIN = {"Sign in", "sign in", "sign up", "New password", "Recovery codes", "Username or email"}


def stock_phrases():
    """All that allauth has for translation, cut at what is filled in."""
    with (ALLAUTH / "locale/de/LC_MESSAGES/django.mo").open("rb") as file:
        texts = [text for text in gettext.GNUTranslations(file)._catalog if isinstance(text, str)]
    pieces = [piece.strip() for text in texts for piece in re.split(r"%\S+|<.*?>|\n", text)]
    return {piece for piece in pieces if " " in piece and len(piece) > 6} - _PLAIN


def every_address():
    for route in get_resolver("allauth.urls").url_patterns:
        pending = [route]
        while pending:
            if isinstance(each := pending.pop(), URLPattern):
                if each.name and "openid" not in each.name:
                    [(_, keys)] = normalize(each.pattern.regex.pattern)
                    yield reverse(each.name, kwargs=dict.fromkeys(keys, "1"))
            else:
                pending += each.url_patterns


def newest_mail(pattern=r"http://testserver/\S+"):
    return re.search(pattern, OutgoingMail.objects.latest("pk").body)[0]


def test_every_page_and_a_walk_through_the_flows(owner, settings):
    settings.ACCOUNT_REAUTHENTICATION_METHODS = ["password", "mfa", "code"]
    pages = [Visitor(who).open(url) for url in every_address() for who in (None, owner)]
    pages += [page.press(button) for page in pages for button in page.buttons[-1:]]

    def press(page, button, **typed):
        pages.extend([page, page.press(button, **typed)])
        return pages[-1]

    ada = Visitor()
    signing_up = ada.open("/accounts/signup/")
    press(signing_up, "Sign up", username="owner", email=owner.email, password1=PASSWORD)
    press(signing_up, "Sign up", username="ada", email="ada@example.org", password1=PASSWORD)
    assert "is confirmed" in press(ada.open(newest_mail()), "Confirm").text
    emails = press(ada.open("/accounts/email/"), "Add the address", email="ada@example.org")
    emails = press(emails, "Add the address", email="ada@example.com")
    assert "Removed ada@example.com" in press(emails, "Remove").text
    asking = press(ada.open("/accounts/reauthenticate/code/"), "Send the code")
    press(press(asking, "Confirm", code="wrong"), "Confirm", code=newest_mail(r"(?m)^\S+$"))
    changing = ada.open("/accounts/password/change/")
    press(press(changing, "Change it", oldpassword="a", password1="b", password2="c"), "Sign out")
    press(ada.open("/accounts/login/"), "Sign in", login="ada", password="wrong")
    for email in ("nobody@example.org", "ada@example.org"):
        press(ada.open("/accounts/password/reset/"), "Send the link", email=email)
    done = press(ada.open(link := newest_mail()), "Set it", password1=PASSWORD, password2=PASSWORD)
    assert "Your password is changed" in done.text
    pages.append(ada.open(link))
    assert "This link does not work" in pages[-1].text
    press(ada.open("/accounts/login/"), "Sign in", login="ada", password=PASSWORD)

    said = [html.unescape(page.text) for page in pages]
    said += [f"{message.subject} {message.body}" for message in OutgoingMail.objects.all()]
    assert all(page.status < 500 for page in pages)
    everything = "\n".join(set("\n".join(said).splitlines()))
    assert not {phrase for phrase in stock_phrases() if phrase in everything}


def test_every_message_has_our_words():
    stock = {path.stem for path in ALLAUTH.glob("templates/*/messages/*.txt")}
    unused = {name for name in stock if re.search("phone|webauthn|sessions", name)}
    assert stock - unused == set(wording._MESSAGES)
