"""The home page, the lists, and what shows when there is nothing or something is wrong."""

import pytest
from django.template.loader import render_to_string
from django.test import Client
from django.utils import timezone

from barnraise_web.pages.selectors.showcase import featured_run
from barnraise_web.pages.views.projects import PROJECTS_PER_PAGE
from barnraise_web.runs.models import Run
from tests import factories

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("url", "status", "words"),
    [
        ("/", 200, "Nothing is training yet"),
        ("/projects/", 200, "No projects yet"),
        ("/projects/?q=barn", 200, "No project matches"),
        ("/leaderboard/", 200, "Nobody has earned credit"),
        ("/leaderboard/?of=teams&period=week", 200, "No team has earned credit in this week"),
        ("/teams/", 200, "No teams yet"),
        ("/contribute/", 200, "barnraise link http://testserver<"),
        ("/nowhere/", 404, "no page at this address"),
        ("/projects/a%00/b/", 400, "Bad request"),
        (f"/runs/{10**30}/", 404, "There is no run"),
    ],
)
def test_an_empty_site(url, status, words, client):
    response = client.get(url)
    assert response.status_code == status
    assert words in response.text
    assert 'class="masthead"' in response.text


def test_pages_for_errors_that_no_view_sees(client):
    assert "Bad request" in client.get("/", headers={"Host": "unknown.example"}).text
    assert "form has expired" in Client(enforce_csrf_checks=True).post("/accounts/login/").text
    for status in (403, 429, 500):
        assert f"Error {status}" in render_to_string(f"{status}.html")


def test_the_home_page_prefers_a_run_with_devices_then_a_live_one(project, run):
    factories.train_rounds(run, 1)
    newer = factories.make_run(project)
    assert featured_run() == run
    Run.objects.filter(pk=run.pk).update(state="finished", ended_at=timezone.now())
    assert featured_run() == newer
    Run.objects.filter(pk=newer.pk).update(state="cancelled", ended_at=timezone.now())
    assert featured_run() == run


def test_paging_keeps_the_search(client, owner):
    owner.projects.create(slug="mill", name="Mill", status="approved")
    for number in range(PROJECTS_PER_PAGE + 1):
        owner.projects.create(slug=f"barn-{number}", name=f"Barn {number}", status="approved")
    assert 'href="?q=barn&amp;page=2"' in client.get("/projects/?q=barn").text
    last = client.get("/projects/?q=barn&page=2").context["page"]
    assert [project.name for project in last] == ["Barn 0"]
