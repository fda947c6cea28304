"""This module gives work to a device that has nothing to train, and is willing to serve."""

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from barnraise.coordination.hosting import Want, choose_model
from barnraise.coordination.layouts import can_help
from barnraise.protocol import work
from barnraise.protocol.stages import MAX_PIPELINE, Chain, StageOffer
from barnraise.protocol.trees import tree_name
from barnraise.protocol.wording import counted
from barnraise_web.accounts.models import Device
from barnraise_web.inference.serving import cached_experts
from barnraise_web.inference.serving.answers import route
from barnraise_web.inference.serving.models import Answer, Service
from barnraise_web.inference.serving.selectors import answers_through
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.services.locking import locked
from barnraise_web.runs.splitting import arranging
from barnraise_web.runs.splitting.selectors import why_incomplete

_MOST_WEIGHED = 50
_SOON_SECONDS, _IDLE_SECONDS = 1.0, 15.0


def work_for(
    device: Device, request: work.WorkRequest, runs: QuerySet[Run]
) -> work.Posting | work.Wait | None:
    """Return what the device should do as a host, or None if it is to serve none of `runs`."""
    if not ((offer := request.stage) and offer.serves):
        return None
    before = Placement.objects.filter(device=device).first()
    if not (service := _service_for(device, request, runs, before)):
        return None
    try:
        if before and before.run_id != service.run_id:
            arranging.drop_stage(device)
        return _work_as_host(service.run_id, device, request, runs)
    except (Run.DoesNotExist, Service.DoesNotExist):
        return work.Wait(reason="a model's serving has just ended", seconds=_SOON_SECONDS)


def _work_as_host(
    run_id: int, device: Device, request: work.WorkRequest, runs: QuerySet[Run]
) -> work.Posting | work.Wait:
    offer = request.stage
    assert offer
    with locked(run_id) as run:
        service = Service.objects.get(run=run)
        arranging.enlist(run, device, request, None)
        hosts = _route(run, service, offer)
        if own := next((host for host in hosts if host.pk == device.pk), None):
            cached_experts.note_cached_experts(own, service, runs)
        if (reason := why_incomplete(run, hosts)) or not (own and own.span):
            reason = reason or "it has all the devices that it can use"
            return work.Wait(
                reason=f"to serve {service}, {reason}", seconds=_IDLE_SECONDS, idle=True
            )
        preparation = arranging.preparation_for(run, own, hosts, service.version)
    invited = cached_experts.invite(own, service, arranging.helper_in(device, request), runs)
    if invited is not None:
        posting = arranging.posting_for(run, own, service.version)
        return posting.model_copy(update={"cached_experts": invited})
    _route_cached_experts(own, offer)
    for answer in answers_through(own):
        if answer.devices[0] == str(device.pk):
            return _leading(own, answer)
    reason = f"serving {own.span} of {service}"
    if kept := sum(cached_expert.state == "ready" for cached_expert in offer.cached_experts):
        reason += f", and {counted(kept, 'expert')} of {tree_name(service.base_id)} from its disk"
    return preparation or work.Wait(reason=reason, seconds=_IDLE_SECONDS)


def _route(run: Run, service: Service, offer: StageOffer) -> list[Placement]:
    if offer.finished:  # If that answer is still open, its chain broke.
        run.answers.filter(state=Answer.State.WRITING, chain=offer.finished).update(chain=None)
    return route(run, service)


def _route_cached_experts(host: Placement, offer: StageOffer) -> None:
    """Find chains for the answers of the host's cached experts, locking one run at a time."""
    waiting = Answer.objects.filter(
        state=Answer.State.WRITING, run__in=host.cached_experts.values("run")
    )
    for run_id in set(waiting.values_list("run", flat=True)):
        with locked(run_id) as run:
            for service in Service.objects.filter(run=run):
                _route(run, service, offer)


def _leading(host: Placement, answer: Answer) -> work.Posting:
    service = Service.objects.get(run=answer.run_id)
    chain = Chain.model_validate(
        {
            "id": answer.chain,
            "path": answer.devices,
            "bits": service.bits,
            "tokens": answer.prompt + answer.tokens,
            "most_tokens": answer.most_tokens - len(answer.tokens),
            "stops": answer.stops,
            "drawing": answer.drawing,
        }
    )
    posting = arranging.posting_for(service.run, host, service.version)
    return posting.model_copy(update={"chain": chain})


def note_demand(service: Service) -> None:
    """Count a prompt towards the service's demand, whether or not the service could answer.

    If two prompts come at one moment, one may go uncounted.
    """
    asked = Service.objects.filter(pk=service.pk)
    asked.update(demand=service.demand_now + 1, asked_at=timezone.now())


def _service_for(
    device: Device, request: work.WorkRequest, runs: QuerySet[Run], own: Placement | None
) -> Service | None:
    there = Q(
        run__placements__pipeline=None, run__placements__device__present_until__gt=timezone.now()
    )
    services = Service.objects.filter(run__in=runs, tainted=False).annotate(
        own=Count("run__placements", filter=there & Q(run__placements__device=device)),
        hosts=Count("run__placements", filter=there),
        stages=Count("run__placements__stage", filter=there, distinct=True),
        is_expert=Q(expert_of__isnull=False),
    )
    roomy = services.filter(Q(own=1) | Q(hosts__lt=MAX_PIPELINE)).select_related("run")
    ordered = roomy.order_by("-own", "is_expert", "-asked_at")[:_MOST_WEIGHED]
    helper = arranging.helper_in(device, request)
    able = sorted((each for each in ordered if can_help(each.load, helper)), key=lambda s: s.pk)
    if not able or device.strikes.filter(until__gt=timezone.now()).exists():
        return None
    if own and answers_through(own):
        able = [service for service in able if service.own] or able
    wants = [
        Want(
            demand=service.demand_now,
            hosts=service.hosts - service.own,
            can_answer=bool(service.stages) and not (service.own and own and own.is_vital),
            has_fallback=bool(service.expert_of_id),
            is_own=bool(service.own),
        )
        for service in able
    ]
    return able[choose_model(wants)]
