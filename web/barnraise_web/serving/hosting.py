"""Answering a device that has nothing to train, and is willing to serve."""

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from barnraise.coordination.layouts import can_help
from barnraise.protocol import work
from barnraise.protocol.stages import MAX_CREW, Chain
from barnraise_web.accounts.models import Device
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.selectors.crews import why_incomplete
from barnraise_web.runs.services.locking import locked
from barnraise_web.serving.answers import route
from barnraise_web.serving.models import Answer, Service
from barnraise_web.splitting import arranging

_MOST_WEIGHED = 50
_IDLE_SECONDS = 15.0


def work_for(
    device: Device, request: work.WorkRequest, runs: QuerySet[Run]
) -> work.Posting | work.Wait | None:
    """None if it is to serve none of those runs' models."""
    offer = request.stage
    if not (offer and offer.serves and (service := _service_for(device, request, runs))):
        return None
    with locked(service.run_id) as run:
        if not (service := Service.objects.filter(run=run).first()):
            return None
        arranging.enlist(run, device, request, None)
        writing = run.answers.filter(state=Answer.State.WRITING)
        if offer.finished:  # If that answer is still open, its chain broke.
            writing.filter(chain=offer.finished).update(chain=None)
        hosts = route(run, service)
        own = next((host for host in hosts if host.pk == device.pk), None)
        if (reason := why_incomplete(run, hosts)) or not (own and own.span):
            reason = reason or "it has all the devices that it can use"
            return work.Wait(
                reason=f"to serve {service}, {reason}", seconds=_IDLE_SECONDS, idle=True
            )
        for answer in writing.exclude(chain=None):
            if answer.devices[0] == str(device.pk):
                return _leading(run, service, own, answer)
        waiting = work.Wait(reason=f"serving {own.span} of {service}", seconds=_IDLE_SECONDS)
        return arranging.preparation_for(run, own, hosts, service.version) or waiting


def _leading(run: Run, service: Service, own: Placement, answer: Answer) -> work.Posting:
    chain = Chain.model_validate(
        {
            "id": answer.chain,
            "path": answer.devices,
            "bits": service.bits,
            "tokens": answer.prompt + answer.tokens,
            "most_tokens": answer.most_tokens - len(answer.tokens),
            "stops": run.preparation.voice.stops,
            "drawing": answer.drawing,
        }
    )
    return arranging.posting_for(run, own, service.version).model_copy(update={"chain": chain})


def _service_for(device: Device, request: work.WorkRequest, runs: QuerySet[Run]) -> Service | None:
    """The one that it serves already, or else the one with the fewest hosts."""
    hosts = Q(run__placements__crew=None, run__placements__device__present_until__gt=timezone.now())
    services = Service.objects.filter(run__in=runs).annotate(
        own=Count("run__placements", filter=hosts & Q(run__placements__device=device)),
        hosts=Count("run__placements", filter=hosts),
        spare=Count("run__placements", filter=hosts & Q(run__placements__stage=None)),
    )
    roomy = services.filter(Q(own=1) | Q(hosts__lt=MAX_CREW)).select_related("run")
    helper = arranging.helper_in(device, request)
    for service in roomy.order_by("-own", "-spare", "hosts", "pk")[:_MOST_WEIGHED]:
        if can_help(service.load, helper):
            return None if device.strikes.filter(until__gt=timezone.now()).exists() else service
    return None
