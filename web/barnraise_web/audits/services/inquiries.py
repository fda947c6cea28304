"""This module finds who is to blame when a pipeline's lease fails its audit.

It calls in the members' dossiers, and acts on what they show.
"""

from collections.abc import Mapping
from datetime import timedelta
from uuid import UUID

from django.utils import timezone

from barnraise.coordination.verdicts import Account, Distance, blame
from barnraise.protocol import work
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.sockets import Wake
from barnraise_web.accounts.models import Device
from barnraise_web.audits.models import Audit, Inquiry
from barnraise_web.audits.services.verdicts import convict
from barnraise_web.infra import events, jobs
from barnraise_web.infra.blobs import Readable, chunks_of
from barnraise_web.projects.oversight import log
from barnraise_web.runs.models import Hand, Run
from barnraise_web.runs.selectors.heals import chosen_of
from barnraise_web.runs.services import heals, rounds
from barnraise_web.runs.services.locking import announce, locked

_PATIENCE = timedelta(minutes=10)
_LEASES_OF_PATIENCE = 3


def open_inquiry(run: Run, audit: Audit) -> None:
    """Set the audit's update aside, and ask the pipeline's members for their dossiers.

    The caller must hold the run's lock.
    """
    update = audit.update
    patience = _PATIENCE + _LEASES_OF_PATIENCE * (update.received_at - update.lease.issued_at)
    inquiry = Inquiry.objects.create(audit=audit, due_at=timezone.now() + patience)
    rounds.set_aside(run, "it failed its audit", pk=update.pk)
    update.lease.hands.update(summoned=True)
    devices = update.lease.hands.values_list("device", flat=True)
    events.tell(map(events.device_group, devices), Wake())
    jobs.enqueue("inquire", inquiry.pk, run.pk)


def summons_for(device: Device) -> work.Summons | None:
    hand = device.hands.filter(summoned=True).first()
    return work.Summons(lease=hand.lease_id) if hand else None


def summoned_hand(device: Device, lease_id: UUID) -> Hand:
    if hand := device.hands.filter(lease=lease_id, summoned=True).first():
        return hand
    raise RefusedError(Code.NOT_FOUND, "The site awaits no dossier of that lease from this device.")


def receive_dossier(hand: Hand, content: Readable) -> None:
    inquiry = Inquiry.objects.filter(audit__update__lease=hand.lease_id).latest("pk")
    blob = inquiry.audit.store.put(chunks_of(content))
    Hand.objects.filter(pk=hand.pk, summoned=True).update(summoned=False, dossier_hash=blob.hash)


def conclude(inquiry: Inquiry, accounts: Mapping[int, Account]) -> None:
    """End the inquiry, and convict the members that are to blame.

    The keys of `accounts` are the members' numbers. The lease is healed whoever is to blame.
    """
    with locked(inquiry.audit.run_id) as run:
        if not Inquiry.objects.filter(pk=inquiry.pk, done=False).update(done=True):
            return
        audit = run.audits.get(inquiry=inquiry)
        hands = list(audit.update.lease.hands.select_related("device__owner"))
        audit.update.lease.hands.update(summoned=False)
        findings = blame(accounts, audit.limit or 0)
        for hand in hands:
            if finding := findings.get(hand.number):
                distance = Distance(*[accounts[hand.number].distance] * 2)
                convict(run, audit, hand.device, finding, distance)
        if not audit.verdicts.filter(searches__run=run, searches__done=False).exists():
            reason = "A pipeline's lease failed its audit."
            heals.order_removal(run, chosen_of(run.updates.filter(pk=audit.update_id)), reason)
        if not findings:
            number = audit.update.lease.round.number
            words = f"A pipeline's update of round {number} failed its audit, with nobody to blame."
            log(None, words, run.project, run.pk)
        announce(run, Wake())
