"""This module adds a replay to an audit's evidence, and acts on the ruling."""

from dataclasses import replace

from django.db import transaction
from django.utils import timezone

from barnraise.coordination import verdicts
from barnraise.coordination.verdicts import Distance, Finding, Role, Ruling
from barnraise_web.accounts.models import Device
from barnraise_web.audits.models import Audit, Inspection
from barnraise_web.audits.selectors import tolerance_of, unbanned
from barnraise_web.audits.services.inquiries import open_inquiry
from barnraise_web.audits.services.inspections import order_replay
from barnraise_web.audits.services.searches import advance_searches, return_deposit
from barnraise_web.audits.services.verdicts import convict
from barnraise_web.credit import services as credit
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.pipelines import shares_of
from barnraise_web.runs.services.locking import announce, locked


def add_evidence(inspection: Inspection, **measured: Distance | float | None) -> None:
    """Add what a replay showed to its audit, and then rule or order another replay.

    `measured` holds the fields of `Evidence` that the inspection's replay gives.
    """
    with locked(inspection.run_id) as run:
        received = run.inspections.filter(pk=inspection.pk, state=Inspection.State.RECEIVED)
        if not received.update(state=Inspection.State.ENDED):
            return
        audit = run.audits.get(inspections=inspection)
        audit.evidence = replace(audit.evidence, **measured)  # type: ignore[arg-type]
        audit.project_only |= inspection.project_only
        if inspection.role == Role.PEER:
            audit.auditor = inspection.device
        audit.save()
        tolerance = tolerance_of(run)
        step = verdicts.rule_on(audit.evidence, tolerance)
        if isinstance(step, Ruling):
            _conclude(run, audit, step)
        else:
            disputed = verdicts.is_disputed(audit.evidence, tolerance)
            run.audits.filter(pk=audit.pk).update(disputed=disputed)
            order_replay(run, audit, step)


def _conclude(run: Run, audit: Audit, ruling: Ruling) -> None:
    evidence = audit.evidence
    audit.closed_at, audit.finding, audit.limit = timezone.now(), ruling.author, ruling.limit
    audit.save()
    audit.inspections.update(trace=b"")
    if verdicts.calls_for_verdict(ruling.author, evidence.cause):
        assert evidence.author_to_referee
        if audit.update.lease.pipeline_data:
            open_inquiry(run, audit)
        else:
            convict(run, audit, audit.author, ruling.author, evidence.author_to_referee)
    authors = shares_of(audit.update.lease)
    for place in run.participants.filter(device__in=authors):
        place.streak = verdicts.streak_after(place.streak, ruling.author, evidence.cause)
        place.save(update_fields=["streak"])
    if ruling.author != Finding.SOUND:
        return_deposit(audit)

    if audit.auditor and ruling.auditor.is_false:
        assert evidence.peer_to_referee
        convict(run, audit, audit.auditor, ruling.auditor, evidence.peer_to_referee)
    replayers = Device.objects.filter(inspections__audit=audit, inspections__hash__gt="")
    # An author could have kept every step of its own work.
    for device in unbanned(replayers, run).exclude(owner__in=[each.owner_id for each in authors]):
        if not (device == audit.auditor and (ruling.auditor.is_false or audit.unproven)):
            credit.award_audit(device, audit.update)
    if not (ruling.author.is_false or ruling.auditor.is_false):
        transaction.on_commit(audit.store.clear, robust=True)
    advance_searches(run)
    announce(run)
