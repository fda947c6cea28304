"""Totals and rankings. They include credit that is still held."""

from django.db.models import Q, QuerySet, Sum

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.resources import Standing
from barnraise_web.credit.models import Balance
from barnraise_web.projects.models import Project


def total(field: str, account_id: int, **which: object) -> int:
    balances = Balance.objects.filter(account=account_id, **which)
    found: int = balances.aggregate(total=Sum(field, default=0))["total"]
    return found


def credit_of(account_id: int) -> float:
    return total("millicredits", account_id) / MILLICREDITS


def held_of(account_id: int) -> float:
    return total("held", account_id) / MILLICREDITS


def rankings(project: Project | None) -> "QuerySet[Balance, tuple[str, int, int, int]]":
    listed = Q(project=project) if project else Q(site_wide=True, private=False)
    balances = Balance.objects.filter(listed)
    rows = balances.values_list("account__username")
    sums = rows.annotate(credit=Sum("millicredits"), at_stake=Sum("held"), work=Sum("tokens"))
    return sums.filter(credit__gt=0).order_by("-credit", "account__username")


def leaderboard(
    project: Project | None = None, offset: int = 0, limit: int = 100
) -> list[Standing]:
    return [
        Standing(
            rank=rank,
            account=name,
            credit=credit / MILLICREDITS,
            held=held / MILLICREDITS,
            tokens=tokens,
        )
        for rank, (name, credit, held, tokens) in enumerate(
            rankings(project)[offset : offset + limit], offset + 1
        )
    ]
