"""This module lets people found, join, leave and manage teams."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import IntegrityError, transaction
from django.utils.text import slugify

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Token, User
from barnraise_web.accounts.teams.models import Enrolment, Team, Teammate
from barnraise_web.accounts.teams.selectors import (
    require_founder,
    require_teammate,
    roster_of,
    team_of,
)
from barnraise_web.infra.names import numbered
from barnraise_web.infra.rates import Rate

FOUNDING = Rate("new teams", 10, 86_400)
_RESERVED_SLUG = "new"


@transaction.atomic
def found(user: User, name: str, description: str = "", is_open: bool = True) -> Team:
    _require_no_team(user)
    FOUNDING.spend(user.pk)
    team = Team(
        slug=_free_slug(name), name=name, description=description, founder=user, open=is_open
    )
    with _refusing_a_taken_name(name):
        team.save()
    team.teammates.create(account=user)
    return team


def change(user: User, team: Team, name: str, description: str, is_open: bool) -> None:
    """Change the team's name, description and openness. Its page's address stays as it is."""
    require_founder(user, team)
    with _refusing_a_taken_name(name):
        Team.objects.filter(pk=team.pk).update(name=name, description=description, open=is_open)


@transaction.atomic
def join(user: User, team: Team) -> None:
    team = _locked(team)
    if team.teammates.filter(account=user).exists():
        return
    _require_no_team(user)
    if not team.open and user.pk != team.founder_id:
        raise RefusedError(Code.FORBIDDEN, f"{team.name} is closed. Ask its founder to open it.")
    team.teammates.create(account=user)


@transaction.atomic
def leave(user: User, team: Team, with_machines: bool) -> None:
    require_teammate(user, team)
    _part(user, team, with_machines)


@transaction.atomic
def remove(user: User, team: Team, name: str) -> None:
    """Remove a person and their machines from the team, or only the machines if they have left."""
    require_founder(user, team)
    if not (account := roster_of(team).filter(shown_as=name).first()):
        raise RefusedError(Code.NOT_FOUND, f"{name} is not in {team.name}.")
    _part(account, team, with_machines=True)


@transaction.atomic
def hand_over(user: User, team: Team, name: str) -> None:
    require_founder(user, team := _locked(team))
    if not (heir := team.teammates.filter(account__shown_as=name).first()):
        raise RefusedError(Code.NOT_FOUND, f"{name} is not in {team.name}.")
    Team.objects.filter(pk=team.pk).update(founder=heir.account_id)


@transaction.atomic
def forget(account: User) -> None:
    """Take an account that is being deleted out of its teams.

    The teams keep the credit that the account earned for them.
    """
    if team := team_of(account.pk):
        _part(account, team, with_machines=True)
    Team.objects.filter(founder=account).update(founder=None)
    Enrolment.objects.filter(device__owner=account).delete()


def _part(account: User, team: Team, with_machines: bool) -> None:
    team = _locked(team)
    team.teammates.filter(account=account).delete()
    Token.objects.filter(owner=account, for_team__team=team).delete()
    if with_machines:
        Enrolment.objects.filter(team=team, device__owner=account).update(team=None)
    if not (eldest := team.teammates.order_by("pk").first()):
        # Or a stranger could take over its name and its credit. Its founder can come back.
        Team.objects.filter(pk=team.pk).update(open=False)
    elif team.founder_id == account.pk:
        Team.objects.filter(pk=team.pk).update(founder=eldest.account_id)


def _locked(team: Team) -> Team:
    return Team.objects.select_for_update().get(pk=team.pk)


def _require_no_team(user: User) -> None:
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    if place := Teammate.objects.filter(account=user).first():
        raise RefusedError(Code.WRONG_STATE, f"You are in {place.team.name}. Leave it first.")


def _free_slug(name: str) -> str:
    stem = slugify(name)[:50].strip("-") or "team"
    taken = {*Team.objects.filter(slug__startswith=stem).values_list("slug", flat=True)}
    return next(slug for slug in numbered(stem) if slug not in taken and slug != _RESERVED_SLUG)


@contextmanager
def _refusing_a_taken_name(name: str) -> Iterator[None]:
    try:
        with transaction.atomic():
            yield
    except IntegrityError:
        raise RefusedError(
            Code.DUPLICATE, f"There is a team called {name} already. Choose another name."
        ) from None
