"""A hidden name, through every route."""

import pytest
from django.core.exceptions import ValidationError

from barnraise_web.accounts.models import USERNAME_VALIDATORS
from barnraise_web.runs.services import lifecycle
from barnraise_web.trust.services import referees
from tests.factories import Volunteer, make_user
from tests.trust.cast import play

SWITCH = "/dashboard/privacy/name/"
HIDE, SHOW = {"name": "hide"}, {"name": "show"}


def hide(user, as_user):
    assert as_user(user).post(SWITCH, HIDE).status_code == 302
    user.refresh_from_db()
    return user.alias


def test_the_switch_gives_an_alias_that_nobody_can_sign_up_as(stranger, as_user):
    alias, client = hide(stranger, as_user), as_user(stranger)
    with pytest.raises(ValidationError):
        USERNAME_VALIDATORS[0](alias)
    assert hide(stranger, as_user) == alias == stranger.shown_as
    assert "Show my name" in client.get("/dashboard/privacy/").text
    assert "shown as stranger" in client.post(SWITCH, SHOW, follow=True).text
    assert hide(stranger, as_user) != alias
    assert [client.post(SWITCH, body).status_code for body in [SHOW, HIDE] * 4][-1] == 429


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
