"""This module writes the ledger.

An award, its entry, its balance and its wallet change in one transaction. Scores follow later.
"""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from operator import sub

from django.db import transaction
from django.db.models import F, QuerySet

from barnraise.coordination.credit import millicredits_for
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import Device
from barnraise_web.accounts.teams.selectors import team_of_device
from barnraise_web.credit import scoring, spending
from barnraise_web.credit.models import Award, Balance, LedgerEntry, Wallet
from barnraise_web.credit.selectors import why_uncounted
from barnraise_web.infra import events
from barnraise_web.runs.models import Run, Update
from barnraise_web.runs.selectors.pipelines import shares_of

_NOTHING = (0, 0, 0)
_SUMS = ("millicredits", "held", "tokens")


def award_lease(update: Update) -> None:
    """Credit an accepted update. A constraint refuses a second award for it."""
    shares = shares_of(update.lease)
    for device in sorted(shares, key=lambda device: device.owner_id):  # The order of locks.
        named = update if device.pk == update.lease.device_id else None
        if named or shares[device]:
            tokens = round(shares[device] * update.tokens)
            _pay(device, Award.Kind.LEASE, update, shares[device], update=named, tokens=tokens)
    spending.use_priority(update.run.root_id, worth_of(update))


def awards_for(updates: QuerySet[Update], devices: QuerySet[Device]) -> QuerySet[Award]:
    """Return the awards that the devices earned for the updates, alone or in a pipeline."""
    leases = Award.objects.filter(kind=Award.Kind.LEASE, run__in=updates.values("run"))
    return leases.filter(lease__in=updates.values("lease"), device__in=devices)


def award_audit(device: Device, audited: Update) -> None:
    _pay(device, Award.Kind.AUDIT, audited)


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
    plan = update.run.plan
    return {
        "lease": update.lease_id,
        "steps": update.steps,
        "step_tokens": plan.step_tokens,
        "operations_per_token": plan.blueprint.operations_per_token,
    }


def worth_of(update: Update) -> int:
    return millicredits_for(update.run.plan.blueprint.operations_per_token * update.tokens)


@transaction.atomic(savepoint=False)
def grant(
    run: Run, account_id: int, kind: Award.Kind, millicredits: int, **fields: object
) -> Award:
    balance, _ = Balance.objects.get_or_create(
        account_id=account_id,
        project_id=run.project_id,
        site_wide=not why_uncounted(run),
        private=run.project.private,
    )
    settled = not run.plan.audited or kind == Award.Kind.DEPOSIT
    award = balance.awards.create(
        run=run, kind=kind, millicredits=millicredits, settled=settled, **fields
    )
    _enter([(award, _NOTHING)], "granted")
    return award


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


def _pay(
    device: Device, kind: Award.Kind, work: Update, share: float = 1, **fields: object
) -> Award:
    fields |= trace_of(work) | {"share": share, "device": device, "team": team_of_device(device)}
    return grant(work.run, device.owner_id, kind, int(Fraction(share) * worth_of(work)), **fields)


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
        rows = LedgerEntry.objects.bulk_create(entries[balance])
        sums = {name: F(name) + sum(getattr(row, name) for row in rows) for name in _SUMS}
        Balance.objects.filter(pk=balance.pk).update(**sums)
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
