"""A hidden name, through every route."""

import re

import pytest
from django.core.exceptions import ValidationError

from barnraise_web.accounts.models import USERNAME_VALIDATORS
from barnraise_web.accounts.teams import services as teams
from barnraise_web.audits.services import challenges, referees, verdicts
from barnraise_web.runs.services import heals, lifecycle
from tests.factories import Volunteer, api_client, api_token, content_of, make_user, work_off
from tests.members.test_privacy import Places, every_route
from tests.trust.cast import Cheat, honest_devices, play

SWITCH = "/dashboard/privacy/name/"
HIDE, SHOW = {"name": "hide"}, {"name": "show"}


def hide(user, as_user):
    assert as_user(user).post(SWITCH, HIDE).status_code == 302
    user.refresh_from_db()
    return user.alias


def read(client, url, query):
    response = client.get(url, query_params=query)
    content = content_of(response) if response.streaming else response.content
    return f"{response.headers} {content.decode(errors='replace')}"


def test_the_switch_gives_an_alias_that_nobody_can_sign_up_as(stranger, as_user):
    alias, client = hide(stranger, as_user), as_user(stranger)
    with pytest.raises(ValidationError):
        USERNAME_VALIDATORS[0](alias)
    assert hide(stranger, as_user) == alias == stranger.shown_as
    assert "Show my name" in client.get("/dashboard/privacy/").text
    assert "shown as stranger" in client.post(SWITCH, SHOW, follow=True).text
    assert hide(stranger, as_user) != alias
    assert [client.post(SWITCH, body).status_code for body in [SHOW, HIDE] * 4][-1] == 429


def test_no_route_names_a_volunteer_who_hid_after_the_event(
    run, owner, chance, settings, as_user, receiver
):
    """Between them they train, audit, challenge, cheat, appeal, and are healed out and barred."""
    worker, cheat = Volunteer(make_user("zelda1"), "zelda pc"), Cheat(make_user("zelda2"), "zelda")
    team, [other] = teams.found(worker.owner, "Night shift"), honest_devices(1)
    run.project.webhooks.create(url=receiver.url, secret="whsec_", added_by=owner)
    cheat.alter = None
    chance(1.0)
    play(run, 1, [worker, cheat, other])
    chance(0.0)
    play(run, 5, [worker, cheat, other])
    del cheat.alter
    play(run, 1, [worker, cheat, other])
    settings.AUDIT_WINDOW_SECONDS = 0
    work_off()
    false = run.updates.filter(lease__device=cheat.device).last()
    challenges.challenge(worker.owner, run.pk, false.lease_id)
    work_off()
    verdicts.appeal(cheat.owner, verdict := cheat.owner.verdicts.get(), "It was the cat.")
    verdict.refresh_from_db()
    faulty = worker.owner.verdicts.create(
        audit=verdict.audit, device=worker.device, fraud=False, bans=False
    )
    faulty.searches.create(run=run, done=True)
    heals.heal_by_choice(owner, run.pk, ["zelda1"], (6, 6), bar=True)
    as_user(owner).post(f"/runs/{run.pk}/access/", {"readmit": "zelda1"})
    run.barred.add(worker.owner)
    lifecycle.command(owner, run.pk, "pause")
    work_off()
    aliases = [hide(device.owner, as_user) for device in (worker, cheat)]

    places = Places(
        owner="owner",
        slug="barn",
        run_id=run.pk,
        verdict_id=verdict.pk,
        heal_id=run.heals.first().pk,
        number=run.versions.filter(checkpoint=True).last().number,
        lease_id=str(false.lease_id),
        file_id=run.project.files.get().pk,
        revision=f"run-{run.pk}",
        path="contributors.json",
        shown_as=aliases[0],
        team_slug=team.slug,
    )
    urls = [places.address(t) for t in every_route() if not t.endswith(("schema/", ".whl"))]
    urls += [f"/runs/{run.pk}/trust/?version=2", faulty.get_absolute_url()]
    browser, program = as_user(owner), api_client(api_token(owner))
    seen = {url: read(program if "/api/" in url else browser, url, None) for url in urls}
    seen["preview"] = browser.post(f"/runs/{run.pk}/heal/", {"accounts": aliases[0]}).text
    seen["notices"] = str(receiver.requests)
    secrets = re.compile(rf".{{0,60}}(?:zelda|{worker.device.pk}|{cheat.device.pk})")
    assert {url: found[0] for url, text in seen.items() if (found := secrets.search(text))} == {}
    naming = {url for url, text in seen.items() if any(alias in text for alias in aliases)}
    pages = ("", "trust/", "heal/", "access/", "model/", "download/")
    assert naming >= {"preview", "/leaderboard/", f"/api/v1/runs/{run.pk}/updates/"}
    assert naming >= {verdict.get_absolute_url(), *(f"/runs/{run.pk}/{page}" for page in pages)}
    assert naming >= {team.get_absolute_url(), places.address("/people/%(shown_as)s/")}
    assert browser.get("/people/zelda1/").status_code == 404
    assert "healed" in seen["notices"]
    assert browser.post(f"/runs/{run.pk}/heal/", {"accounts": "zelda1"}).status_code == 400
    browser.post(f"/runs/{run.pk}/access/", {"readmit": aliases[0]})
    assert not run.barred.exists()


def test_nothing_joins_an_owner_to_their_alias(run, owner, as_user):
    own, admin = Volunteer(owner, "attic"), make_user("admin")
    run.project.members.create(account=admin, role="admin")
    play(run, 1, [own])
    referees.name_referee(owner, run.project, own.device.pk, True)
    lifecycle.command(owner, run.pk, "pause")
    alias, client = hide(owner, as_user), as_user(admin)
    marks = ("attic", "Test CPU", str(own.device.pk))
    as_member = "".join(
        client.get(f"/projects/owner/barn/{p}/").text for p in ("safeguards", "members")
    )
    assert all(mark in as_member for mark in marks)
    assert alias not in as_member
    for url in (
        f"/runs/{run.pk}/",
        f"/runs/{run.pk}/trust/?version=1",
        f"/api/v1/runs/{run.pk}/updates/",
    ):
        text = client.get(url).text
        assert alias in text
        assert not [mark for mark in marks if mark in text]
    log = client.get(f"/runs/{run.pk}/trust/").text.partition("<h2>Log")[2]
    assert (">owner<" in log, alias in log) == (True, False)
