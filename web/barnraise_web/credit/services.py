"""Writing the ledger."""

from typing import Any

from django.db import transaction
from django.db.models import F

from barnraise.coordination.credit import millicredits_for
from barnraise_web.credit.models import Balance, LedgerEntry
from barnraise_web.infra import events
from barnraise_web.runs.models import Update


@transaction.atomic(savepoint=False)
def award(update: Update) -> None:
    """Credit an accepted update. A constraint refuses a second entry for it."""
    run, account_id = update.run, update.lease.device.owner_id
    amount = millicredits_for(run.plan.architecture.parameters, update.tokens)
    whose: dict[str, Any] = {"account_id": account_id, "project_id": run.project_id}
    LedgerEntry.objects.create(update=update, millicredits=amount, tokens=update.tokens, **whose)
    balance, _ = Balance.objects.get_or_create(**whose)
    Balance.objects.filter(pk=balance.pk).update(
        millicredits=F("millicredits") + amount, tokens=F("tokens") + update.tokens
    )
    events.changed(events.account_group(account_id))
