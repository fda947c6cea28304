"""Which models are served, and whether they can answer now."""

from django.db.models import QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import ServiceInfo
from barnraise_web.projects.selectors import Visitor
from barnraise_web.runs.models import Placement, Run
from barnraise_web.runs.selectors.access import stop_on, visible_runs
from barnraise_web.runs.selectors.crews import present_placements, stages_of, why_incomplete
from barnraise_web.serving.models import Service
from barnraise_web.serving.paying import price_of
from barnraise_web.splitting.arranging import holds


def visible_services(visitor: Visitor) -> QuerySet[Service]:
    services = Service.objects.filter(run__in=visible_runs(visitor).values("pk"))
    return services.select_related("run__project__owner", "version").order_by("-created_at")


def service_named(visitor: Visitor, name: str) -> Service:
    """By OWNER/PROJECT:RUN, or without the run for the one that was offered last."""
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
    return list(present_placements(run.pk).filter(crew=None).order_by("pk"))


def why_unready(service: Service, hosts: list[Placement]) -> str | None:
    if stop_on(service.run):
        return "the operator has stopped it"
    if not hosts:
        return "no device is free to serve it"
    if reason := why_incomplete(service.run, hosts):
        return reason
    loaded = (any(holds(p, service.version) for p in s.placements) for s in stages_of(hosts))
    return None if all(loaded) else "its devices are loading it"


def require_ready(service: Service) -> None:
    if reason := why_unready(service, hosts_of(service.run)):
        raise RefusedError(Code.OVERLOADED, f"The model cannot answer now: {reason}.")


def describe(service: Service) -> ServiceInfo:
    hosts = hosts_of(service.run)
    return ServiceInfo(
        model=str(service),
        version=service.version.number,
        devices=[len(stage.placements) for stage in stages_of(hosts)],
        waiting_for=why_unready(service, hosts),
        window=service.load.window,
        credit_per_1000_tokens=price_of(service.run, 1_000) / 1_000,
    )
