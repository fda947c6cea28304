"""Who may sign up, by a password or through a provider, and what they are shown."""

import io
import re
import threading
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.core.management import CommandError, call_command
from django.db.models import F

from barnraise_web.accounts.models import OutgoingMail, SignupLink, User
from barnraise_web.config import backends
from barnraise_web.config.variables import read_variables
from tests.accounts.browsers import Browser
from tests.accounts.provider import Provider
from tests.factories import PASSWORD, make_user, work_off

pytestmark = pytest.mark.django_db
LOGIN = "/accounts/oidc/sso/login/"


@pytest.fixture
def provider(settings, monkeypatch):
    with Provider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        settings.SOCIALACCOUNT_PROVIDERS = backends.sign_in_providers(read_variables())
        threading.Thread(target=provider.serve_forever, args=(0.01,)).start()
        yield provider
        provider.shutdown()


@pytest.fixture
def by_invitation(settings):
    settings.SIGNUP_POLICY, settings.PUBLIC_URL = "invitation", "http://testserver"


@pytest.fixture
def by_domain(settings):
    settings.SIGNUP_POLICY, settings.SIGNUP_DOMAINS = "domain", ["lab.example"]
    settings.EMAIL_HOST = "127.0.0.1"


def callback(browser, provider, email, verified=True, sub="1", process="login"):
    provider.person = {"sub": sub, "email": email, "email_verified": verified}
    there = browser.post(f"{LOGIN}?process={process}")["Location"]
    assert there.startswith(provider.url)
    return provider.authorize(dict(parse_qsl(urlsplit(there).query)))


def through(browser, provider, email, **options):
    return browser.get(callback(browser, provider, email, **options), follow=True)


def choose(browser, name, email):
    return browser.post("/accounts/3rdparty/signup/", {"username": name, "email": email})


def who(browser):
    return User.objects.filter(pk=browser.session.get("_auth_user_id")).first()


def addresses():
    return list(EmailAddress.objects.values_list("email", "verified"))


def invite(*emails):
    call_command("invite", *emails, stdout=(printed := io.StringIO()))
    return printed.getvalue().split()[-1]


def test_a_provider_signs_up_the_browsers_guest_and_signs_it_in_again(provider):
    browser = Browser()
    guest = browser.contribute().owner
    assert "Continue with Lab" in browser.get("/accounts/login/").text
    assert "Choose your username" in through(browser, provider, "ada@lab.example").text
    assert choose(browser, "no spaces", "ada@lab.example").status_code == 200
    assert choose(browser, "ada", "ada@lab.example").status_code == 302

    ada = User.objects.get()
    assert who(browser) == ada == guest == browser.device.owner
    assert (ada.shown_as, ada.guest, ada.has_usable_password()) == ("ada", False, False)
    assert addresses() == [("ada@lab.example", True)]
    through(elsewhere := Browser(), provider, "renamed@lab.example")
    assert who(elsewhere) == ada


@pytest.mark.parametrize("verified", [True, False])
def test_naming_an_accounts_address_does_not_open_it(provider, owner, verified):
    EmailAddress.objects.create(user=owner, email=owner.email, verified=True)
    through(browser := Browser(), provider, owner.email, verified=verified)
    assert "has this address already" in choose(browser, "eve", owner.email).text
    assert not who(browser)
    assert not owner.socialaccount_set.exists()


def test_an_address_that_is_not_confirmed_cannot_lure_its_owner_in(provider, mailoutbox):
    through(eve := Browser(), provider, "ada@lab.example", verified=False)
    choose(eve, "eve", "ada@lab.example")
    assert addresses() == [("ada@lab.example", False)]
    for offered in (False, True):
        Browser().post("/accounts/password/reset/", {"email": "ada@lab.example"})
        work_off("mail")
        assert ("/password/reset/key/" in mailoutbox[-1].body) == offered
        EmailAddress.objects.update(verified=True)


def test_an_account_connects_its_provider_and_keeps_its_second_factor(provider, owner):
    browser = Browser()
    browser.post("/accounts/login/", {"login": "owner", "password": PASSWORD})
    assert "Disconnect" in through(browser, provider, "o@lab.example", process="connect").text
    TOTP.activate(owner, generate_totp_secret())
    asked = through(elsewhere := Browser(), provider, "o@lab.example")
    assert asked.redirect_chain[-1][0] == "/accounts/2fa/authenticate/"
    assert not who(elsewhere)
    browser.post("/accounts/3rdparty/", {"account": owner.socialaccount_set.get().pk})
    assert not owner.socialaccount_set.exists()


def test_an_account_with_no_password_is_told_to_set_one_before_it_is_deleted(provider):
    through(browser := Browser(), provider, "ada@lab.example")
    choose(browser, "ada", "ada@lab.example")
    asked = browser.get("/dashboard/privacy/delete/", follow=True)
    assert "Set a password first" in asked.text
    browser.post("/accounts/password/set/", dict.fromkeys(["password1", "password2"], PASSWORD))
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    assert browser.get("/dashboard/privacy/delete/").status_code == 200


@pytest.mark.parametrize("flaw", [{"aud": "another"}, {"iss": "another"}, {"exp": 1}])
def test_a_token_that_is_not_for_this_site_is_refused(provider, flaw):
    provider.flaws = flaw
    assert "Sign-in failed" in through(Browser(), provider, "ada@lab.example").text


def test_another_browsers_answer_and_a_provider_that_is_away_fail_in_words(provider, caplog):
    assert "Sign-in failed" in Browser().get(callback(Browser(), provider, "a@lab.example")).text
    provider.shutdown()
    provider.server_close()
    assert "Sign-in failed" in Browser().post(LOGIN).text
    assert "ConnectionError" in caplog.text


def test_an_invitation_lets_one_person_in_under_its_address(by_invitation):
    first, second = Browser(), Browser()
    assert "by invitation" in first.sign_up("eve").text
    link = invite("Ada@Lab.example")
    assert link in OutgoingMail.objects.get(to="ada@lab.example").body
    for browser in (first, second):
        assert 'value="ada@lab.example"' in browser.get(link, follow=True).text
    first.sign_up("ada")
    second.sign_up("eve")
    assert [who(first)] == list(User.objects.all())
    assert addresses() == [("ada@lab.example", True)]
    assert second.get(link).status_code == 404


def test_an_invitation_expires_and_a_mistyped_list_invites_nobody(by_invitation):
    with pytest.raises(CommandError, match="bo: That is not an email address"):
        invite("ada@lab.example", "bo")
    assert not SignupLink.objects.exists()
    (browser := Browser()).get(invite("ada@lab.example"))
    SignupLink.objects.update(expires_at=F("expires_at") - timedelta(days=14))
    browser.sign_up("ada")
    assert not User.objects.exists()


def test_the_admin_invites(by_invitation, client):
    client.force_login(make_user(is_staff=True, is_superuser=True))
    page = client.post("/admin/accounts/signuplink/add/", {"email": "a@lab.example"}, follow=True)
    assert Browser().get(re.search(r"/invited/[\w-]+/", page.text)[0]).status_code == 302


def test_a_domain_is_proved_before_any_account_exists(by_domain):
    browser = Browser()
    guest = browser.contribute().owner
    assert "Confirm my address" in browser.sign_up("ada").text
    for email in ("a@evil-lab.example", "a@lab.example.org", "a%example.org@lab.example", "a"):
        assert browser.post("/join/", {"email": email}).status_code == 400
    asked = [browser.post("/join/", {"email": "ada@lab.example"}).status_code for _ in range(4)]
    assert asked == [302, 302, 302, 429]
    assert User.objects.get().guest

    browser.get(re.search(r"http\S+", OutgoingMail.objects.first().body)[0])
    browser.sign_up("ada")
    assert who(browser) == guest
    assert addresses() == [("ada@lab.example", True)]
    assert not SignupLink.objects.exists()


@pytest.mark.parametrize(
    ("email", "verified", "admitted"),
    [
        ("ada@lab.example", True, True),
        ("ada@lab.example", False, False),
        ("invited@example.org", True, True),
        ("invited@example.org", False, False),
        ("eve@example.org", True, False),
    ],
)
def test_a_provider_lets_in_only_addresses_that_it_confirms(
    by_invitation, by_domain, provider, email, verified, admitted
):
    invite("invited@example.org")
    page = through(browser := Browser(), provider, email, verified=verified)
    assert ("confirmed no address" not in page.text) == admitted
    choose(browser, "someone", "typed@lab.example")
    assert bool(who(browser)) == admitted
    assert addresses() == [(email, True)] * admitted


def test_the_operators_pages_are_linked_and_hold_no_script(settings, client):
    assert "/terms/" not in client.get("/accounts/signup/").text
    settings.NOTICES = {"terms": "# Be kind\n<script>x</script>", "privacy": "We keep *little*."}
    assert client.get("/accounts/signup/").text.count('href="/terms/"') == 2
    assert 'href="/privacy/"' in client.get("/").text
    assert "<h1>Be kind</h1>\n<p>&lt;script&gt;" in client.get("/terms/").text
    assert "<em>little</em>" in client.get("/privacy/").text


def test_a_class_signs_up_and_mistypes_from_one_address_but_one_account_is_guarded(owner):
    def guess(name):
        return Browser().post("/accounts/login/", {"login": name, "password": "wrong"}).text

    for number in range(25):
        assert Browser().sign_up(f"student{number}").status_code == 302
        assert "Too many" not in guess(f"student{number}")
    assert ["Too many" in guess("owner") for _ in range(6)] == [False] * 5 + [True]
