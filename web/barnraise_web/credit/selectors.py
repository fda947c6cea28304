"""Totals and rankings."""

from django.db.models import Sum

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.resources import Standing
from barnraise_web.credit.models import Balance
from barnraise_web.projects.models import Project


def credit_of(account_id: int) -> float:
    balances = Balance.objects.filter(account_id=account_id)
    total: int = balances.aggregate(total=Sum("millicredits", default=0))["total"]
    return total / MILLICREDITS


def leaderboard(
    project: Project | None = None, offset: int = 0, limit: int = 100
) -> list[Standing]:
    balances = Balance.objects.filter(project=project) if project else Balance.objects.all()
    rows = (
        balances.values_list("account__username")
        .annotate(credit=Sum("millicredits"), work=Sum("tokens"))
        .order_by("-credit", "account__username")[offset : offset + limit]
    )
    return [
        Standing(rank=rank, account=name, credit=credit / MILLICREDITS, tokens=tokens)
        for rank, (name, credit, tokens) in enumerate(rows, offset + 1)
    ]
