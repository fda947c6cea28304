"""This module adds what is particular to a pipeline's lease: its hands, and their shares.

To the engine, such a lease is one that has several authors.
"""

import uuid

from django.utils import timezone

from barnraise.coordination.credit import pipeline_shares
from barnraise.coordination.leases import Denial
from barnraise.coordination.stage_memory import StageLoad
from barnraise.coordination.states import LeaseState
from barnraise.engine.events import AskedTogether
from barnraise.protocol.sockets import Wake
from barnraise.protocol.stages import Pipeline
from barnraise.protocol.work import Report
from barnraise_web.accounts.models import Device
from barnraise_web.infra import events
from barnraise_web.runs.engine.live import apply
from barnraise_web.runs.models import Hand, Lease, Run
from barnraise_web.runs.services.locking import shift


def lease_for_pipeline(run: Run, pipeline: Pipeline) -> Denial | None:
    """Issue a lease to the pipeline, or return why it gets none.

    The caller must hold the run's lock.
    """
    devices, key = [hand.device for hand in pipeline.hands], uuid.uuid4()
    if isinstance(answer := apply(run, AskedTogether(list(map(str, devices)), key)), Denial):
        return answer
    Lease.objects.filter(pk=key).update(pipeline_data=pipeline.model_dump(mode="json"))
    Hand.objects.bulk_create(
        Hand(lease_id=key, device_id=device, number=number) for number, device in enumerate(devices)
    )
    return None


def step_down(lease: Lease, device: Device) -> None:
    """End the device's part in a pipeline's lease.

    A pipeline keeps its lease for as long as any of it is at work. The caller must hold the run's
    lock.
    """
    lease.hands.filter(device=device).update(done=True)
    if lease.state != LeaseState.ISSUED:
        return
    heir = lease.hands.filter(done=False, device__present_until__gt=timezone.now()).first()
    if not heir:
        shift(lease, LeaseState.RELEASED)
        theirs = lease.run.participants.filter(device__in=lease.hands.values("device"))
        theirs.update(steps_per_second=None)
        events.tell(map(events.device_group, lease.hands.values_list("device", flat=True)), Wake())
    elif not lease.hands.filter(device=lease.device_id, done=False).exists():
        Lease.objects.filter(pk=lease.pk).update(device=heir.device_id)


def record_shares(lease: Lease, pipeline: Pipeline, report: Report, sender: Device) -> None:
    """Record each hand's share of a lease that is in. The caller must hold the run's lock."""
    load = StageLoad.training(lease.run.plan)
    operations = [load.operations(span.first, span.end) for span in pipeline.spans]
    passes = [int(count) for count in report.passes.split(",")] if report.passes else []
    shares = pipeline_shares([hand.stage for hand in pipeline.hands], operations, passes)
    for hand in lease.hands.all():
        hand.share, hand.handed_in = shares[hand.number], hand.device_id == sender.pk
        hand.save(update_fields=["share", "handed_in"])
