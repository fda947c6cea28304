"""This module gives verdicts, takes appeals against them, and reverses them."""

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.coordination import verdicts
from barnraise.coordination.audits import Cause
from barnraise.coordination.verdicts import Distance, Finding
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sockets import Wake
from barnraise_web.accounts.models import Device, User
from barnraise_web.audits.models import Audit, Verdict
from barnraise_web.audits.selectors import bans_on
from barnraise_web.audits.services.searches import drop_audits
from barnraise_web.credit import services as credit
from barnraise_web.credit.models import Award
from barnraise_web.infra import chores, events
from barnraise_web.projects.oversight import log
from barnraise_web.projects.selectors import require_operator
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.authors import shares_of
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.services import heals
from barnraise_web.runs.services.locking import locked


def convict(run: Run, audit: Audit, device: Device, finding: Finding, distance: Distance) -> None:
    """Give a verdict on the device, unless a ban covers it already.

    The caller must hold the run's lock. The verdict's searches do whatever needs another run's
    lock.
    """
    scope, fraud = run.project if audit.project_only else None, finding == Finding.FRAUD
    banned = bans_on(device).filter(Q(project=None) | Q(project=scope), fraud__gte=fraud)
    is_author = device in shares_of(audit.update.lease)
    if is_author and str(audit.update_id) not in Lineage(run).removed:
        # It may still be in the model, so it needs a search of its own unless one is under way.
        banned = banned.filter(searches__run=run, searches__done=False)
    if banned.exists():
        return
    faults = _faults(device.owner_id, run).count() + 1
    what = "An update" if is_author else "Its replay of an update"
    what = (
        "Its part of a pipeline's update"
        if is_author and audit.update.lease.pipeline_data
        else what
    )
    explanation = verdicts.explain(finding, distance, audit.limit or 0)
    verdict = audit.verdicts.create(
        account=device.owner,
        device=device,
        project=scope,
        fraud=fraud,
        bans=verdicts.bans(finding, faults),
        reason=f"{what} of round {audit.update.lease.round.number} failed its audit. {explanation}",
    )
    run.participants.filter(device=device).update(streak=0)
    runs = {run.pk}
    if fraud:
        runs |= {award.run_id for award in _forfeit_stake(verdict) if award.run_id}
    if is_author:
        false, own = run.updates.filter(pk=audit.update_id), Device.objects.filter(pk=device.pk)
        verdict.forfeits.add(*credit.void(credit.awards_for(false, own)))
    for run_id in runs:
        verdict.searches.create(run_id=run_id)
    chores.call("keep_searching")
    log(None, f"Gave verdict {verdict.pk}. {verdict.reason}", run.project, run.pk)
    events.changed(events.account_group(device.owner_id))


def require_appellant(user: User, verdict: Verdict) -> None:
    if user.pk != verdict.account_id:
        raise RefusedError(Code.FORBIDDEN, "Only the account that a verdict names can appeal it.")


@transaction.atomic
def appeal(user: User, verdict: Verdict, text: str) -> None:
    require_appellant(user, verdict)
    open_to_appeal = Verdict.objects.filter(pk=verdict.pk, appealed_at=None, reversed=False)
    if not open_to_appeal.update(appeal=text, appealed_at=timezone.now(), answered_at=None):
        raise RefusedError(Code.WRONG_STATE, "This verdict has been appealed or reversed already.")
    _note(None, verdict, "Received an appeal against")  # The log must not name a volunteer.


@transaction.atomic
def decide(user: User, verdict: Verdict, answer: str, reverse: bool) -> None:
    """Uphold or reverse a verdict, with the operator's answer.

    An operator needs no appeal to reverse a verdict. A reversal is final.
    """
    require_operator(user)
    # Runs before the verdict and the ledger, as everywhere, or two could wait for each other.
    runs = Run.objects.filter(pk__in=verdict.searches.values("run")).order_by("pk")
    list(runs.select_for_update(no_key=True).values_list("pk"))
    standing = Verdict.objects.filter(pk=verdict.pk, reversed=False)
    if not standing.update(answer=answer, answered_at=timezone.now(), reversed=reverse):
        raise RefusedError(Code.WRONG_STATE, "This verdict has been reversed already.")
    _note(user, verdict, "Reversed" if reverse else "Upheld")
    if reverse:
        _undo_consequences(user, Verdict.objects.get(pk=verdict.pk))


def _note(user: User | None, verdict: Verdict, done: str) -> None:
    run = verdict.audit.run if verdict.audit else None
    log(
        user, f"{done} verdict {verdict.pk}.", run.project if run else None, run.pk if run else None
    )


def _undo_consequences(user: User, verdict: Verdict) -> None:
    whose = Q(author__owner=verdict.account) if verdict.fraud else Q(author=verdict.device)
    searched = Q(cause=Cause.SEARCH, created_at__gte=verdict.created_at)
    if later := verdict.device.verdicts.filter(pk__gt=verdict.pk, reversed=False).last():
        searched &= Q(created_at__lt=later.created_at)
    for run_id in verdict.searches.order_by("run").values_list("run", flat=True):
        with locked(run_id) as run:
            search = verdict.searches.get(run=run)
            verdict.searches.filter(run=run).update(done=True)
            its = run.audits.filter(whose, Q(pk=verdict.audit_id) | searched)
            drop_audits(its)
            its.exclude(finding=Finding.SOUND).update(overturned=True)
            if search.heal:
                reason = "The operator reversed the verdict behind it."
                heals.take_back(run, search.heal, reason, user, clear=True)
    if verdict.audit:
        faults = _faults(verdict.account_id, verdict.audit.run)
        if faults.count() < verdicts.MAX_FAULTS:
            faults.update(bans=False)
    credit.restore(verdict.forfeits.all())
    credit.void(Award.objects.filter(pk=verdict.reward_id or 0))
    for other in verdict.account.verdicts.filter(fraud=True, reversed=False):
        _forfeit_stake(other)
    events.tell([events.ALL_DEVICES], Wake())


def _faults(account_id: int, run: Run) -> QuerySet[Verdict]:
    """Return the account's standing verdicts for faults in the run.

    They are counted over all the account's devices, since linking another costs nothing.
    """
    return Verdict.objects.filter(account=account_id, fraud=False, reversed=False, audit__run=run)


def _forfeit_stake(verdict: Verdict) -> list[Award]:
    stake = Award.objects.filter(balance__account=verdict.account, settled=False)
    if verdict.project:
        stake = stake.filter(balance__project=verdict.project)
    forfeited = credit.void(stake)
    verdict.forfeits.add(*forfeited)
    return forfeited
