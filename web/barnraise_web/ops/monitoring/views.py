"""This module serves the probes, the metrics and the operator's page of the site's health."""

import ipaddress
from http import HTTPStatus

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from barnraise_web.ops.monitoring import pulses, selectors
from barnraise_web.ops.monitoring.metrics import SiteCollector
from barnraise_web.ops.monitoring.readiness import READINESS, check_database
from barnraise_web.ops.retention import visitors
from barnraise_web.ops.retention.traffic import sent_this_month

_ROWS = 50


@require_safe
@never_cache
def health(request: HttpRequest) -> HttpResponse:
    try:
        check_database()
    except DatabaseError:
        return JsonResponse({"status": "failed"}, status=HTTPStatus.SERVICE_UNAVAILABLE)
    return JsonResponse({"status": "ok"})


@require_safe
@never_cache
def readiness(request: HttpRequest) -> HttpResponse:
    """Answer with the readiness checks' results.

    As in Kubernetes, `?exclude=NAME` omits a check.
    """
    excluded = request.GET.getlist("exclude")
    results = {name: passed for name, passed in READINESS.results().items() if name not in excluded}
    checks = {name: "ok" if passed else "failed" for name, passed in results.items()}
    answer = {"checks": checks, "stuck_runs": READINESS.stuck}
    if all(results.values()):
        return JsonResponse({"status": "ok", **answer})
    return JsonResponse({"status": "failed", **answer}, status=HTTPStatus.SERVICE_UNAVAILABLE)


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not (_has_token(request) or _is_from_listed_network(request)):
        reason = "This needs the site's metrics token, or an address that it lists.\n"
        return HttpResponse(reason, "text/plain", HTTPStatus.FORBIDDEN)
    return HttpResponse(generate_latest(SiteCollector()), CONTENT_TYPE_PLAIN_0_0_4)


def _has_token(request: HttpRequest) -> bool:
    token, sent = settings.METRICS_TOKEN, request.headers.get("Authorization", "")
    return bool(token) and constant_time_compare(sent, f"Bearer {token}")


def _is_from_listed_network(request: HttpRequest) -> bool:
    try:
        address = ipaddress.ip_address(request.META.get("REMOTE_ADDR", ""))
    except ValueError:
        return False
    return any(address in network for network in settings.METRICS_NETWORKS)


@require_safe
@never_cache
@login_required
def page(request: HttpRequest) -> HttpResponse:
    if not request.user.is_staff:
        raise PermissionDenied
    alive, stuck = pulses.alive(), selectors.stuck_runs()
    context = {
        "checks": READINESS.results(),
        "alive": alive,
        "has_beat": pulses.BEAT in alive,
        "queues": selectors.queues(),
        "devices": selectors.devices_present(),
        "runs": selectors.runs_by_state(),
        "stuck": stuck[:_ROWS],
        "stuck_count": len(stuck),
        "lost": selectors.lost_blobs()[:_ROWS],
        "stall_seconds": settings.STALL_SECONDS,
        "stored": selectors.stored_bytes(),
        "cap": settings.SITE_STORAGE_BYTES,
        "sent": sum(sent_this_month().values()),
        "traffic_cap": settings.SITE_TRAFFIC_BYTES,
        "sent_to_visitors": visitors.sent_to_visitors(),
        "visitors_cap": visitors.share_of(settings.SITE_TRAFFIC_BYTES),
        "capped": selectors.capped_runs()[:_ROWS],
        "capped_count": selectors.capped_runs().count(),
        "disk": selectors.disk(),
        "largest": selectors.largest_runs(),
    }
    return render(request, "pages/operator/health.html", context)
