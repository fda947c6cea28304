"""A button that is pressed too late. `test_walks.py` presses each of the site's."""

import pytest
from django.contrib.sessions.models import Session

from barnraise_web.accounts.teams import services as teams
from barnraise_web.projects.models import Project
from tests.factories import PASSWORD
from tests.visiting import ORIGIN, Visitor

SETTINGS = "/projects/owner/barn/edit/"


def sign_in(page):
    return page.press("Sign in", login="owner", password=PASSWORD)


@pytest.mark.parametrize(
    ("url", "button"), [("/teams/owls/", "Join"), ("/dashboard/privacy/", "Hide my name")]
)
def test_a_browser_that_lost_all_its_cookies_comes_back_to_the_page(url, button, owner, stranger):
    teams.found(stranger, "Owls")
    page = (visitor := Visitor(owner)).open(url)
    visitor.client.cookies.clear()
    asked = page.press(button)
    assert "Your sign-in had expired" in asked.text
    back = sign_in(asked)
    assert (back.path, "Press the button again" in back.text) == (url, True)
    assert back.press(button).was_redirected


def test_a_page_from_before_a_sign_in_in_another_tab_keeps_what_was_typed(project, owner):
    page = (visitor := Visitor(owner)).open(SETTINGS)
    Session.objects.all().delete()
    sign_in(visitor.open("/accounts/login/"))
    back = page.press("Save", name="Hayloft")
    assert (back.path, Project.objects.get().name) == (SETTINGS, "Barn")
    assert "Hayloft" not in str([each.get_decoded() for each in Session.objects.all()])
    back.press("Save")
    assert Project.objects.get().name == "Hayloft"


@pytest.mark.parametrize("referer", ["https://example.org/", ""])
def test_another_site_cannot_fill_in_a_form(referer, project, owner):
    refused = (visitor := Visitor(owner)).send(ORIGIN + SETTINGS, {"name": "Planted"}, referer)
    assert (refused.status, refused.links[ORIGIN + SETTINGS]) == (403, "Back to the page")
    assert "Planted" not in visitor.open(SETTINGS).text


def test_a_buttons_address_leads_to_the_page_above_it(client):
    assert client.post("/teams/owls/join/").url == "/accounts/login/?next=/teams/owls/"
    opened = Visitor().open("/dashboard/privacy/name/")
    assert (opened.status, opened.links[f"{ORIGIN}/dashboard/privacy/"]) == (
        405,
        "Back to the page",
    )


def test_an_operators_page_left_open_undoes_no_later_change(project, stranger):
    stranger.is_staff = stranger.is_superuser = True
    stranger.save()
    page = Visitor(stranger).open(f"/admin/projects/project/{project.pk}/change/")
    Project.objects.update(name="Hayloft")
    [save] = [button for button in page.buttons if button.get("name") == "_save"]
    assert page.press(save, status="rejected").was_redirected
    assert Project.objects.values_list("name", "status").get() == ("Hayloft", "rejected")
