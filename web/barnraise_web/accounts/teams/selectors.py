"""This module looks up teams, and the people and machines in them."""

from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device, Token, User
from barnraise_web.accounts.teams.models import Enrolment, Team, Teammate
from barnraise_web.infra.prepared import prepared


def get_team(slug: str) -> Team:
    if team := Team.objects.select_related("founder").filter(slug=slug).first():
        return team
    raise RefusedError(Code.NOT_FOUND, f"There is no team {slug} on this site.")


def largest_teams(search: str = "") -> QuerySet[Team]:
    """Return the teams that have anyone in them and whose names match, largest first."""
    teams = Team.objects.filter(name__icontains=search).annotate(size=Count("teammates"))
    return teams.filter(size__gt=0).order_by("-size", "pk")


def team_of(account_id: int | None) -> Team | None:
    return Team.objects.filter(teammates__account=account_id or 0).first()


def team_id_of_device() -> Coalesce:
    """Return an expression for the team of a device's machine, or else that of its owner."""
    enrolments = Enrolment.objects.filter(device=Coalesce(OuterRef("link"), OuterRef("pk")))
    teammates = Teammate.objects.filter(account=OuterRef("owner"))
    return Coalesce(Subquery(enrolments.values("team")), Subquery(teammates.values("team")))


def team_of_device(device: Device) -> Team | None:
    return next(iter(_team_of(device.pk)), None)


@prepared
def _team_of(device: UUID) -> QuerySet[Team]:
    return Team.objects.filter(
        pk__in=Device.objects.filter(pk=device).values(team=team_id_of_device())
    )


def machines_of(team: Team) -> QuerySet[Device]:
    """Return the devices that were enrolled into the team, and are still linked."""
    return Device.objects.filter(enrolment__team=team, revoked_at=None)


def roster_of(team: Team) -> QuerySet[User]:
    """Return the team's people, including those who have `left` but whose machines stay."""
    joined = Q(pk__in=team.teammates.values("account"))
    people = User.objects.filter(joined | Q(pk__in=machines_of(team).values("owner")))
    left = ~Exists(team.teammates.filter(account=OuterRef("pk")))
    return people.annotate(left=left).order_by("shown_as")


def linked_by(token: Token) -> QuerySet[Device]:
    return Device.objects.filter(enrolment__token=token, revoked_at=None)


def require_founder(user: User, team: Team) -> None:
    if user.pk != team.founder_id:
        raise RefusedError(Code.FORBIDDEN, f"Only the founder of {team.name} can do that.")


def require_teammate(user: User, team: Team) -> None:
    if not team.teammates.filter(account=user).exists():
        raise RefusedError(Code.FORBIDDEN, f"You are not in {team.name}. Join it first.")
