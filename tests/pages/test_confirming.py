"""No single press destroys anything."""

import re

from django.db import transaction
from django.urls import resolve

from barnraise.protocol.recipe import parse_recipe
from barnraise_web.accounts.teams import services as teams
from barnraise_web.accounts.teams.models import Team
from barnraise_web.projects.models import Probe
from barnraise_web.runs.services import creating
from tests import factories
from tests.pages.test_access import ANSWERS, DOWNLOADS, address, everything
from tests.samples import recipe_table
from tests.visiting import ORIGIN, Visitor

__all__ = ["address"]

DESTROYING = re.compile(r"(Remove|Delete|Discard|Revoke|Cancel|Leave|Make founder)\b")
ASKING = re.compile("Remove|Discard|Make founder")
TAKEN_BACK_BY_A_PRESS = {"name_device"}


def test_whatever_destroys_asks_first_and_then_does_it(address, run, owner, stranger):
    project = run.project
    project.hub_token = "token"
    project.save()
    project.probes.create(prompt="Say", text="this")
    project.uploads.create(name="half.txt", size=9)
    Team.objects.update(open=True)
    teams.join(stranger, Team.objects.get())
    draft = creating.create_run(owner, project, parse_recipe(recipe_table()), start=False)
    factories.work_off("prepare")

    visitor, asking = Visitor(owner), set()
    names = [name for name, method in ANSWERS if method == "get" and name not in DOWNLOADS]
    for page in map(visitor.open, [*map(address, names), draft.get_absolute_url()]):
        if not re.search(r"<h1[^>]*>[^<]*\?</h1>", page.text):
            pressed = [each for each in page.buttons if DESTROYING.match(each.text.strip())]
            routes = {resolve(page.action(each).removeprefix(ORIGIN)).url_name for each in pressed}
            assert routes <= TAKEN_BACK_BY_A_PRESS, page.url
        asking |= {url for url, words in page.links.items() if ASKING.match(words)}

    def stored():
        return everything(), Probe.objects.count(), project.uploads.count()

    assert {resolve(url.removeprefix(ORIGIN).partition("?")[0]).url_name for url in asking} == {
        *("remove_expert", "remove_probe", "remove_webhook", "remove_member", "remove_teammate"),
        *("hub_token", "hand_over_team", "delete_run", "discard_upload"),
    }
    for url in asking:
        with transaction.atomic():
            before = stored()
            visitor.client.head(url)
            page = visitor.open(url)
            assert stored() == before, url
            (button,) = [each for each in page.buttons if each.get("class") == "danger"]
            assert page.press(button).status == 200, url
            assert stored() != before, url
            transaction.set_rollback(True)
