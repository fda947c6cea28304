"""This module redoes each member's part of a pipeline's lease, once their dossiers are in."""

from django.utils import timezone

from barnraise.agent import orders
from barnraise.coordination.verdicts import Account
from barnraise_web.audits.models import Inquiry
from barnraise_web.audits.services.inquiries import conclude
from barnraise_web.infra import jobs
from barnraise_web.jobs.process import INSPECTIONS
from barnraise_web.runs.selectors.versions import sum_for

_LOOK_SECONDS = 1.0


def _give_up(inquiry_id: str) -> None:
    conclude(Inquiry.objects.get(pk=inquiry_id), {})


@jobs.handler("inquire", at_once=1, give_up=_give_up)
def inquire(inquiry_id: str) -> None:
    inquiry = Inquiry.objects.select_related("audit__run", "audit__update__lease").get(
        pk=inquiry_id
    )
    audit, run, lease = inquiry.audit, inquiry.audit.run, inquiry.audit.update.lease
    hands = list(lease.hands.all())
    if inquiry.done or not lease.pipeline:
        return
    if any(hand.summoned for hand in hands) and inquiry.due_at > timezone.now():
        raise jobs.NotYetError(_LOOK_SECONDS)
    start = sum_for(run, lease.terms.start.number)
    blobs = run.store.local(b.hash for b in (*start.blobs, *lease.terms.shards, *run.brief.blobs))
    dossiers = {h.number: audit.store.path(h.dossier_hash) for h in hands if h.dossier_hash}
    accounts = {}
    for hand in hands:
        order = orders.Examine(
            run=run.brief,
            lease=lease.terms,
            pipeline=lease.pipeline,
            member=hand.number,
            start=start,
            shapes=run.shapes,
            blobs=blobs,
            dossiers=dossiers,
            update=run.store.path(audit.update.hash) if hand.handed_in else None,
        )
        with INSPECTIONS.borrowed() as trainer:
            found = trainer.examine(order)
        accounts[hand.number] = Account(found.distance, found.complete)
    conclude(inquiry, accounts)
