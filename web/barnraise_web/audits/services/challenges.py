"""This module lets anyone check a settled lease, and stake a deposit on what they find."""

from uuid import UUID

from barnraise.coordination.audits import Cause
from barnraise.coordination.credit import DEPOSIT_LEASES
from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts.models import User
from barnraise_web.audits.models import Audit, Referee
from barnraise_web.audits.selectors import settled, standing_bans
from barnraise_web.audits.services.drawing import open_audit
from barnraise_web.credit import services as credit
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Run, Update
from barnraise_web.runs.selectors.access import fits_site
from barnraise_web.runs.selectors.horizon import require_round
from barnraise_web.runs.services.locking import locked


def open_to_challenge(run: Run, lease_id: UUID) -> Update:
    if not run.plan.audited:
        raise RefusedError(Code.WRONG_STATE, "This run has no audits.")
    if not (update := run.updates.filter(lease=lease_id).first()):
        raise RefusedError(Code.NOT_FOUND, f"Run {run.pk} has no update of that lease.")
    if not settled(run).filter(pk=update.pk).exists():
        raise RefusedError(Code.WRONG_STATE, "Nobody can read that update until it is settled.")
    require_round(run, update.lease.round.number, "Nobody can replay or challenge that lease.")
    return update


def deposit_for(update: Update) -> int:
    return max(DEPOSIT_LEASES * credit.worth_of(update), 1)


def challenge(account: User, run_id: int, lease_id: UUID) -> Audit:
    with locked(run_id) as run:
        update = open_to_challenge(run, lease_id)
        if own := update.audits.filter(closed_at=None, deposit__balance__account=account).first():
            return own
        _check_challenger(account, update)
        deposit = credit.stake(account.pk, update, deposit_for(update))
        if not (audit := open_audit(run, update, Cause.CHALLENGE)):
            raise RefusedError(Code.WRONG_STATE, "That lease is being audited now.")
        audit.deposit = deposit
        audit.save(update_fields=["deposit"])
        log(None, f"Received a challenge to lease {lease_id}.", run.project, run.pk)
        return audit


def _check_challenger(account: User, update: Update) -> None:
    if update.lease.device.owner_id == account.pk:
        raise RefusedError(Code.FORBIDDEN, "You cannot challenge your own lease.")
    if standing_bans().filter(account=account, fraud=True, project=None).exists():
        raise RefusedError(Code.BANNED, "A banned account cannot challenge.")
    if not (fits_site(update.run) or Referee.objects.filter(project=None).exists()):
        raise RefusedError(Code.WRONG_STATE, "The site has no referee for so large a model.")
    ruled = update.audits.filter(refereed=True, project_only=False).exclude(finding="")
    if update.award.void or ruled.exists():
        raise RefusedError(Code.WRONG_STATE, "A referee has ruled on that lease already.")
