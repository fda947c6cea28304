"""This module reads credit's totals, wallets and priorities.

Totals include credit that is still held, as rankings do.
"""

from collections.abc import Collection, Iterable

from django.db.models import Q, Sum

from barnraise.coordination.credit import MILLICREDITS, priority_for
from barnraise_web.accounts.models import Device, User
from barnraise_web.credit import records
from barnraise_web.credit.models import Balance, Priority, Wallet
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import fits_site


def total(field: str, account_id: int, **which: object) -> int:
    balances = Balance.objects.filter(account=account_id, **which)
    found: int = balances.aggregate(total=Sum(field, default=0))["total"]
    return found


def credit_of(account_id: int) -> float:
    return total("millicredits", account_id) / MILLICREDITS


def spendable(**whose: object) -> int:
    """Return the millicredits that an `account` or a `project` can spend. Below zero, it owes."""
    return sum(Wallet.objects.filter(**whose).values_list("millicredits", flat=True))


def wealth_of(account_id: int) -> dict[str, int]:
    """Return the account's credit, broken down into parts, in millicredits.

    The part `earned` is the sum of `ranked`, `private` and `unaudited`.
    """
    parts = {
        "earned": Q(),
        "ranked": Q(site_wide=True, private=False),
        "private": Q(site_wide=True, private=True),
        "unaudited": Q(site_wide=False),
    }
    sums: dict[str, int] = Balance.objects.filter(account=account_id).aggregate(
        held=Sum("held", default=0),
        **{name: Sum("millicredits", filter=part, default=0) for name, part in parts.items()},
    )
    free = spendable(account=account_id)
    return sums | {"spendable": max(free, 0), "owed": max(-free, 0)}


def why_uncounted(run: Run) -> str:
    """Return why the run's credit is neither ranked nor spendable, or an empty string if it counts.

    The reason is worded to follow "this run".
    """
    if not run.plan.audited:
        return "has no audits"
    # A referee of its own project could vouch for made-up work.
    referees = Device.objects.filter(refereeing__isnull=False, refereeing__project=None)
    if fits_site(run) or referees.filter(revoked_at=None).exists():
        return ""
    return "is too large for the site to audit"


def unused_on(run_id: int) -> int:
    """Return the millicredits that still raise the run's priority."""
    return sum(Priority.objects.filter(run=run_id).values_list("millicredits", flat=True))


def priorities(run_ids: Collection[int]) -> dict[int, float]:
    """Return each run's weight in the sharing of devices, from 1 to `MAX_PRIORITY`, by its id."""
    raised = Priority.objects.filter(run__in=run_ids).values_list("run", "millicredits", "price")
    weights = {run: priority_for(millicredits, price) for run, millicredits, price in raised}
    return dict.fromkeys(run_ids, 1.0) | weights


def own_records(account: User) -> dict[str, Iterable[records.Record]]:
    """Return the account's ledger, spending, team and enrolments, as rows that JSON can hold.

    Each part is read as it is iterated over, and can be iterated over only once.
    """
    return {
        "ledger": records.every(records.entries_of, account),
        "spending": records.every(records.payments_of, account),
        "team": records.teams_of(account),
        "enrolments": records.enrolments_of(account),
    }
