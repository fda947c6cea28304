"""Gathering what `coordination.matching` needs to choose a device's run."""

from collections import defaultdict
from functools import reduce
from operator import or_

from django.db.models import Q, QuerySet
from django.utils import timezone

from barnraise.coordination.leases import Denial
from barnraise.coordination.matching import Candidate, Offer, choose_run
from barnraise.protocol.work import Allowance, WorkRequest
from barnraise_web.accounts.models import Device
from barnraise_web.credit.selectors import priorities
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.progress import failing_participants, present_participants


def picked(runs: QuerySet[Run], allowance: Allowance) -> QuerySet[Run]:
    """The run, or those of the projects, that a volunteer has picked, if any."""
    if allowance.run is not None:
        runs = runs.filter(pk=allowance.run)
    named = [
        Q(project__owner__username__iexact=owner, project__slug__iexact=slug)
        for owner, slug in (path.split("/") for path in allowance.projects)
    ]
    return runs.filter(reduce(or_, named)) if named else runs


def place(
    device: Device, request: WorkRequest, runs: QuerySet[Run], current: int | None
) -> Candidate | Denial:
    chosen = list(picked(runs, request.allowance).select_related("head"))
    failing = set(failing_participants().filter(device=device).values_list("run_id", flat=True))
    if len(chosen) < 2:  # There is nothing to weigh.
        candidates = [Candidate(r.pk, r.plan, keeps_failing=r.pk in failing) for r in chosen]
        return choose_run(candidates, Offer(request.hardware, request.allowance))

    speeds, now = defaultdict[int, list[float | None]](list), timezone.now()
    others = present_participants().exclude(device=device)
    for run_id, speed in others.values_list("run_id", "steps_per_second"):
        speeds[run_id].append(speed)
    weights = priorities([run.pk for run in chosen])
    candidates = []
    for run in chosen:
        served = speeds[run.pk] or run.pk == current
        waited = 0 if served else (now - run.newest.created_at).total_seconds()
        candidates.append(
            Candidate(run.pk, run.plan, speeds[run.pk], weights[run.pk], waited, run.pk in failing)
        )
    return choose_run(candidates, _offer(device, request, current))


def _offer(device: Device, request: WorkRequest, current: int | None) -> Offer:
    measured = device.participations.filter(steps_per_second__gt=0).select_related("run")
    speed, link = None, 0.0
    if known := measured.filter(run=current).first() or measured.last():
        step = Candidate(known.run_id, known.run.plan).step_operations
        speed, link = step * (known.steps_per_second or 0), known.seconds_per_byte
    return Offer(request.hardware, request.allowance, request.bases, current, speed, link)
