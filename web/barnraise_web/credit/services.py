"""This module writes the ledger.

An award, its entry, its balance and its wallet change in one transaction. Scores follow later.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import sub
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, QuerySet

from barnraise.coordination.credit import worth_of_steps
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.teams.selectors import team_of_device
from barnraise_web.credit import scoring, spending
from barnraise_web.credit.models import Award, Balance, LedgerEntry, Wallet
from barnraise_web.credit.selectors import why_uncounted
from barnraise_web.infra import events, prepared
from barnraise_web.runs.models import Run, Update

_NOTHING = (0, 0, 0)
_SUMS = ("millicredits", "held", "tokens")


@dataclass(frozen=True)
class Payee:
    device: UUID
    account: int
    team: int | None
    balances: Sequence[Balance] = ()
    """These are the account's balances, if they have been read."""


def lease_award(
    run: Run, payee: Payee, lease: UUID, steps: int, share: float, update_id: int | None
) -> Award:
    """Return an author's unsaved award for a lease.

    One award of a lease names its update, and a constraint refuses a second that does.
    """
    award = _work_award(run, payee, Award.Kind.LEASE, lease, steps, share)
    award.update_id, award.tokens = update_id, round(share * steps * run.plan.step_tokens)
    return award


def awards_for(updates: QuerySet[Update], devices: QuerySet[Device]) -> QuerySet[Award]:
    """Return the awards that the devices earned for the updates, alone or in a pipeline."""
    leases = Award.objects.filter(kind=Award.Kind.LEASE, run__in=updates.values("run"))
    return leases.filter(lease__in=updates.values("lease"), device__in=devices)


def award_audit(device: Device, audited: Update) -> None:
    team = team_of_device(device)
    payee = Payee(device.pk, device.owner_id, team.pk if team else None)
    grant_all([_work_award(audited.run, payee, Award.Kind.AUDIT, audited.lease_id, audited.steps)])


@transaction.atomic
def stake(account_id: int, challenged: Update, millicredits: int) -> Award:
    """Take a challenge's deposit from what the account can spend."""
    wallet = Wallet.objects.filter(account=account_id)
    free = sum(wallet.select_for_update().values_list("millicredits", flat=True))
    if free < millicredits:
        raise RefusedError(
            Code.FORBIDDEN,
            f"The deposit is {spending.in_credit(millicredits)} credit, and you can spend "
            f"{spending.in_credit(max(free, 0))}. Help a run first, or report the project.",
        )
    trace = trace_of(challenged)
    return grant(challenged.run, account_id, Award.Kind.DEPOSIT, -millicredits, **trace)


def trace_of(update: Update) -> dict[str, object]:
    """Return the fields that lead from an award to the update's lease."""
    return _trace(update.run, update.lease_id, update.steps)


def worth_of(update: Update) -> int:
    return worth_of_steps(update.run.plan, update.steps)


def grant(
    run: Run, account_id: int, kind: Award.Kind, millicredits: int, **fields: object
) -> Award:
    grant_all([award := _award(run, account_id, (), kind, millicredits, **fields)])
    return award


@transaction.atomic(savepoint=False)
def grant_all(awards: Sequence[Award]) -> Counter[int]:
    """Save the awards with their entries, and return what each account has gained, by its id."""
    prepared.insert(awards)
    _enter([(award, _NOTHING) for award in awards], "granted")
    gains = Counter[int]()
    for award in awards:
        gains[award.balance.account_id] += award.millicredits
    return gains


def settle(awards: QuerySet[Award]) -> list[Award]:
    return _set(awards, "settled", True, "settled")


def void(awards: QuerySet[Award], reason: str = "forfeited") -> list[Award]:
    return _set(awards, "void", True, reason)


def restore(awards: QuerySet[Award]) -> list[Award]:
    return _set(awards, "void", False, "restored")


@transaction.atomic(savepoint=False)
def hand_over(giver_id: int, taker_id: int) -> None:
    """Move the giver's awards, entries and sums to the taker, as if the taker had earned them.

    The giver's balances are deleted, so an award that is being written to one is done again.
    """
    scoring.lock()
    list(
        Award.objects.filter(balance__account=giver_id)
        .order_by("pk")
        .select_for_update(of=["self"])
    )
    for wallet in Wallet.objects.filter(account=giver_id).select_for_update():
        spending.put(wallet.millicredits, account_id=taker_id)
        wallet.delete()
    for old in Balance.objects.filter(account=giver_id).order_by("pk").select_for_update():
        kind = {"project_id": old.project_id, "site_wide": old.site_wide, "private": old.private}
        # Several deleted projects leave several balances of one kind.
        takers = Balance.objects.filter(account=taker_id, **kind)
        new = takers.first() or Balance.objects.create(account_id=taker_id, **kind)
        takers.filter(pk=new.pk).update(**{name: F(name) + getattr(old, name) for name in _SUMS})
        old.awards.update(balance=new)
        old.entries.update(balance=new)
        old.delete()
    scoring.hand_over(giver_id, taker_id)
    events.changed(events.account_group(taker_id))


def _work_award(
    run: Run, payee: Payee, kind: Award.Kind, lease: UUID, steps: int, share: float = 1
) -> Award:
    worth = int(Fraction(share) * worth_of_steps(run.plan, steps))
    whose = {"share": share, "device_id": payee.device, "team_id": payee.team}
    fields = _trace(run, lease, steps) | whose
    return _award(run, payee.account, payee.balances, kind, worth, **fields)


def _award(
    run: Run,
    account_id: int,
    known: Sequence[Balance],
    kind: Award.Kind,
    millicredits: int,
    **fields: object,
) -> Award:
    """Return an unsaved award. Its balance is looked up or made, unless it is among the `known`."""
    which: dict[str, Any] = {"project_id": run.project_id, "private": run.project.private}
    which["site_wide"] = not why_uncounted(run)
    own = (each for each in known if which.items() <= vars(each).items())
    balance = next(own, None) or Balance.objects.get_or_create(account_id=account_id, **which)[0]
    settled = not run.plan.audited or kind == Award.Kind.DEPOSIT
    return Award(
        balance=balance, run=run, kind=kind, millicredits=millicredits, settled=settled, **fields
    )


def _trace(run: Run, lease: UUID, steps: int) -> dict[str, object]:
    return {
        "lease": lease,
        "steps": steps,
        "step_tokens": run.plan.step_tokens,
        "operations_per_token": run.plan.blueprint.operations_per_token,
    }


@transaction.atomic(savepoint=False)
def _set(awards: QuerySet[Award], field: str, value: bool, reason: str) -> list[Award]:
    """Set a flag on the awards, enter that in the ledger, and return the awards that changed.

    Awards that have the value already are skipped, so a second call changes nothing.
    """
    differing = awards.exclude(**{field: value}).select_related("balance").order_by("pk")
    changes = [(award, award.worth) for award in differing.select_for_update(of=["self"])]
    changed = [award for award, _ in changes]
    for award in changed:
        setattr(award, field, value)
    Award.objects.bulk_update(changed, [field], batch_size=200)
    _enter(changes, reason)
    return changed


def _enter(changes: Iterable[tuple[Award, tuple[int, int, int]]], reason: str) -> None:
    """Write an entry for each changed award, and update the wallets and balances.

    Each award comes with what it was worth before the change.
    """
    entries = defaultdict[Balance, list[LedgerEntry]](list)
    for award, before in changes:
        total, held, tokens = map(sub, award.worth, before)
        entry = LedgerEntry(award=award, balance=award.balance, reason=reason)
        entry.millicredits, entry.held, entry.tokens = total, held, tokens
        entries[award.balance].append(entry)
    # Wallets are always locked before balances.
    _fill_wallets(entries)
    for balance in sorted(entries, key=lambda balance: balance.pk):
        prepared.insert(rows := entries[balance])
        sums = {name: sum(getattr(row, name) for row in rows) for name in _SUMS}
        prepared.update(Balance, {"id": balance.pk}, sums, add=True)
        events.changed(events.account_group(balance.account_id))
    scoring.fold_soon()


def _fill_wallets(entries: dict[Balance, list[LedgerEntry]]) -> None:
    """Add the credit that the entries free to their accounts' wallets.

    Only audited credit goes into a wallet, since anyone can mint the other kind.
    """
    freed = defaultdict[int, int](int)
    for balance, rows in entries.items():
        if balance.site_wide:
            freed[balance.account_id] += sum(row.millicredits - row.held for row in rows)
    for account_id, millicredits in sorted(freed.items()):
        if millicredits:
            spending.put(millicredits, account_id=account_id)
