"""This module finds which models are served, and whether they can answer now."""

from collections import Counter, defaultdict

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import ServiceInfo
from barnraise_web.accounts.models import Device
from barnraise_web.audits.selectors import unbanned
from barnraise_web.inference.serving.models import Answer, CachedExpert, Service
from barnraise_web.inference.serving.paying import price_of
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.selectors.access import still_welcome, stop_on, visible_runs
from barnraise_web.runs.selectors.lineage import taint_of
from barnraise_web.runs.splitting.arranging import holds
from barnraise_web.runs.splitting.selectors import present_placements, stages_of, why_incomplete


def visible_services(visitor: Visitor) -> QuerySet[Service]:
    services = Service.objects.filter(run__in=visible_runs(visitor).values("pk"))
    return services.select_related("run__project__owner", "version").order_by("-created_at")


def service_named(visitor: Visitor, name: str) -> Service:
    """Return the service named OWNER/PROJECT:RUN.

    A name without the run stands for the project's service that was offered last.
    """
    path, _, run = name.partition(":")
    owner, _, slug = path.partition("/")
    services = visible_services(visitor).filter(
        run__project__owner__username__iexact=owner, run__project__slug__iexact=slug
    )
    for service in services:
        if run in ("", str(service.run_id)):
            return service
    raise RefusedError(Code.NOT_FOUND, "No such model is served here. /v1/models lists them.")


def hosts_of(run: Run) -> list[Placement]:
    return list(present_placements(run.pk).filter(pipeline=None).order_by("pk"))


def welcome_devices(run: Run) -> QuerySet[Device]:
    return unbanned(Device.objects.exclude(owner__in=run.barred.all()), run.project_id)


def present_cached_experts() -> QuerySet[CachedExpert]:
    return CachedExpert.objects.filter(
        still_welcome("host__device"),
        host__device__present_until__gt=timezone.now(),
        version=F("run__service__version__number"),
    )


def ready_cached_experts() -> QuerySet[CachedExpert]:
    return present_cached_experts().filter(state=CachedExpert.State.READY)


def keepers_of(run: Run) -> list[Placement]:
    """Return the hosts of other models that have this run's model ready as a cached expert."""
    cached_experts = ready_cached_experts().filter(run=run, host__device__in=welcome_devices(run))
    return [
        cached_expert.host for cached_expert in cached_experts.select_related("host").order_by("pk")
    ]


def answers_on(hosts: list[Placement]) -> QuerySet[Answer]:
    """Return the answers that chains are writing with these hosts' models, oldest first.

    The hosts' cached experts count among their models.
    """
    kept = CachedExpert.objects.filter(host__in=hosts).values("run")
    theirs = Q(run__in={host.run_id for host in hosts}) | Q(run__in=kept)
    writing = Answer.objects.filter(theirs, state=Answer.State.WRITING).exclude(chain=None)
    return writing.order_by("created_at")


def answers_through(host: Placement) -> list[Answer]:
    """Return the answers whose chains include the host, oldest first."""
    return [answer for answer in answers_on([host]) if str(host.pk) in answer.devices]


def count_hosts(services: QuerySet[Service]) -> Counter[int]:
    """Count the devices that have loaded a stage of each service's model, by the run's id.

    They count only if they have all the model's stages between them.
    """
    present = Placement.objects.filter(pipeline=None, device__present_until__gt=timezone.now())
    staged = present.filter(run__in=services.values("run"), stage__isnull=False)
    stages = defaultdict[tuple[int, int], list[int | None]](list)
    for run_id, cuts, stage, held in staged.values_list(
        "run", "cuts", "stage", "offer_data__holding__run"
    ):
        if held == run_id:
            stages[run_id, len(cuts) - 1].append(stage)
    return Counter(
        {run: len(its) for (run, count), its in stages.items() if len(set(its)) == count}
    )


def count_keepers(
    services: QuerySet[Service], cached_experts: QuerySet[CachedExpert]
) -> Counter[int]:
    return Counter(
        cached_experts.filter(run__in=services.values("run")).values_list("run", flat=True)
    )


def why_unready(service: Service) -> str | None:
    return _why_unready(service, hosts_of(service.run), keepers_of(service.run))


def why_withheld(service: Service) -> str | None:
    """Return why the service may not answer, whatever devices it has, or None if it may."""
    if stop_on(service.run):
        return "the operator has stopped it"
    return "it is tainted" if taint_of(service.version) else None


def _why_unready(service: Service, hosts: list[Placement], keepers: list[Placement]) -> str | None:
    if reason := why_withheld(service):
        return reason
    if keepers:
        return None
    if not hosts:
        return _why_no_hosts()
    if reason := why_incomplete(service.run, hosts):
        return reason
    loaded = (any(holds(p, service.version) for p in s.placements) for s in stages_of(hosts))
    return None if all(loaded) else "its devices are loading it"


def _why_no_hosts() -> str:
    """Return why a model has no hosts. Only a device that can link to others is given one."""
    if not settings.PEERS:
        return "serving needs links between devices, which the operator has turned off"
    if settings.TURN_ADDRESS:
        return "no device is free to serve it"
    return (
        "no device is free to serve it. This site has no relay, so a device serves only after "
        "`barnraise set peers direct`"
    )


def require_ready(service: Service) -> None:
    if reason := why_unready(service):
        raise RefusedError(Code.OVERLOADED, f"The model cannot answer now: {reason}.")


def describe(service: Service) -> ServiceInfo:
    hosts, keepers = hosts_of(service.run), keepers_of(service.run)
    held, kept = [len(stage.placements) for stage in stages_of(hosts)], len(keepers)
    return ServiceInfo(
        model=str(service),
        version=service.version.number,
        devices=[count + kept for count in held] or [kept] * bool(kept),
        waiting_for=_why_unready(service, hosts, keepers),
        window=service.load.window,
        credit_per_1000_tokens=price_of(service.run, 1_000) / 1_000,
    )
