"""Writing the ledger. An award, its entry and its balance change in one transaction."""

from collections import defaultdict
from collections.abc import Iterable
from operator import sub

from django.db import transaction
from django.db.models import F, QuerySet

from barnraise.coordination.credit import millicredits_for
from barnraise_web.credit.models import Award, Balance, LedgerEntry
from barnraise_web.infra import events
from barnraise_web.runs.models import Run, Update

_NOTHING = (0, 0, 0)


def award_lease(update: Update) -> None:
    """Credit an accepted update. A constraint refuses a second award for it."""
    account = update.lease.device.owner_id
    grant(
        update.run, account, Award.Kind.LEASE, worth_of(update), update=update, tokens=update.tokens
    )


def worth_of(update: Update) -> int:
    return millicredits_for(update.run.plan.blueprint.operations_per_token * update.tokens)


@transaction.atomic(savepoint=False)
def grant(
    run: Run, account_id: int, kind: Award.Kind, millicredits: int, **fields: object
) -> Award:
    audited = run.plan.audited
    balance, _ = Balance.objects.get_or_create(
        account_id=account_id,
        project_id=run.project_id,
        site_wide=audited,
        private=run.project.private,
    )
    settled = not audited or kind == Award.Kind.DEPOSIT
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
def _set(awards: QuerySet[Award], field: str, value: bool, reason: str) -> list[Award]:
    """Returns those that it changed, so doing it twice changes nothing."""
    differing = awards.exclude(**{field: value}).select_related("balance").order_by("pk")
    changes = [(award, award.worth) for award in differing.select_for_update(of=["self"])]
    changed = [award for award, _ in changes]
    for award in changed:
        setattr(award, field, value)
    Award.objects.bulk_update(changed, [field], batch_size=200)
    _enter(changes, reason)
    return changed


def _enter(changes: Iterable[tuple[Award, tuple[int, int, int]]], reason: str) -> None:
    """Each award comes with what it was worth before."""
    entries = defaultdict[Balance, list[LedgerEntry]](list)
    for award, before in changes:
        total, held, tokens = map(sub, award.worth, before)
        entry = LedgerEntry(award=award, balance=award.balance, reason=reason)
        entry.millicredits, entry.held, entry.tokens = total, held, tokens
        entries[award.balance].append(entry)
    for balance in sorted(entries, key=lambda balance: balance.pk):
        rows = LedgerEntry.objects.bulk_create(entries[balance])
        sums = {
            name: F(name) + sum(getattr(row, name) for row in rows)
            for name in ("millicredits", "held", "tokens")
        }
        Balance.objects.filter(pk=balance.pk).update(**sums)
        events.changed(events.account_group(balance.account_id))
