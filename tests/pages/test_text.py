"""Names, searches and figures, in every alphabet and at every size."""

import importlib
import io

import pytest
from django.apps import apps

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.wording import bytes_apart, numbers_apart
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams import services as teams
from barnraise_web.accounts.teams.models import Team
from barnraise_web.projects.datasets import services as datasets
from barnraise_web.projects.models import Project
from barnraise_web.projects.quotas import require_room, storage_used
from tests import factories
from tests.samples import recipe_table
from tests.visiting import Visitor

PERSIAN = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645"
REAL = [
    PERSIAN,
    "\u0641\u0631\u064a\u0642 C++\u200f",
    "\u0915\u094d\u200d\u0937 \u091f\u0940\u092e",
    "\U0001f469\u200d\U0001f52c \u2764\ufe0f",
    "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
]
MISLEADING = ["a\u202etxt.exe", "a\u202ab", "a\u2067b", "a\u2028b", "a\ufeffb"]


@pytest.mark.contract
def test_every_search_ignores_the_case_of_any_letter(run, owner):
    teams.found(owner, "\xc9quipe (1+1)")
    Project.objects.update(name="\xc9quipe (1+1)")
    User.objects.update(is_staff=True, is_superuser=True)
    factories.train_rounds(run, 1, [factories.Volunteer(owner)])
    visitor = Visitor(owner)
    lists = ["/teams/?", "/projects/?", "/leaderboard/?of=teams&", "/leaderboard/?of=projects&"]
    for url in (*lists, "/admin/teams/team/?", "/admin/projects/project/?"):
        assert "quipe (1+1)</a>" in visitor.open(f"{url}q=%C3%A9quipe").text, url
        assert "quipe (1+1)</a>" not in visitor.open(f"{url}q=%C3%A8quipe").text, url


@pytest.mark.contract
@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("E\u0301quipe (1+1)", "\xe9QUIPE (1+"),
        ("\u039f\u0394\u039f\u03a3", "\u03bf\u03c2"),
        (PERSIAN, PERSIAN),
    ],
)
def test_a_search_finds_other_spellings_of_the_same_letters(name, asked, owner, client):
    team = teams.found(owner, name)
    assert list(client.get("/teams/", {"q": asked}).context["page"]) == [team]
    assert Team.objects.filter(name__iexact=name.lower()).exists()
    assert not Team.objects.filter(name__iexact=name[:-1]).exists()


def test_a_name_can_be_in_any_script_but_cannot_mislead(project, owner):
    api, page = factories.api_client(factories.api_token(owner)), Visitor(owner).open("/teams/new/")
    for name in (*REAL, *MISLEADING, "\u200b\u200d", "\u3164", "\u2800", "\U000e0020"):
        changed = api.patch("/api/v1/projects/owner/barn/", {"name": name}, "application/json")
        assert changed.status_code == (200 if name in REAL else 400), ascii(name)
        assert "pattern" not in changed.text
    for name in MISLEADING:
        assert "no control or direction" in page.press("Found the team", name=name).text
        with pytest.raises(RefusedError, match="name: "):
            parse_recipe(recipe_table(name=name))
        with pytest.raises(RefusedError, match="no control or direction"):
            datasets.add_file(owner, project, name, io.BytesIO(b"text"))


def test_a_run_whose_stored_name_is_now_refused_opens_after_the_upgrade(run, owner):
    name = MISLEADING[0]
    run.project.runs.update(name=name, recipe=run.recipe | {"name": name})
    importlib.import_module(
        "barnraise_web.inference.experts.migrations.0002_plain_names"
    ).make_plain(apps, None)
    page = Visitor(owner).open(f"/projects/owner/barn/runs/new/?from={run.pk}")
    assert page.press("Prepare the run").was_redirected
    assert all(each.name.startswith("a\ufffdtxt.exe") for each in run.project.runs.all())


def test_a_size_and_its_limit_never_read_the_same(project, owner):
    assert bytes_apart(2**24 + 1, 2**24) == ("16.777217 MB", "16.777216 MB")
    assert bytes_apart(2_500_000, 1_000_000) == ("2.5 MB", "1 MB")
    assert numbers_apart(0.50004, 0.5) == ("0.50004", "0.5")
    owner.storage_mb = 100
    project.owner = owner
    with pytest.raises(RefusedError, match=r"needs (\S+ MB), and (?!\1)"):
        require_room(project, 100_000_001 - storage_used(owner))
