"""These views let a person watch and manage their own devices."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from barnraise_web.accounts import services
from barnraise_web.accounts.models import User
from barnraise_web.credit.selectors import wealth_of
from barnraise_web.devices.selectors import settings_of, total_energy
from barnraise_web.devices.services import change_settings
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.forms.devices import DeviceForm, SettingsForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import page_of
from barnraise_web.pages.selectors.fleet import (
    activities,
    energy_by_run,
    get_device,
    get_linked_device,
    linked_devices,
)
from barnraise_web.runs.selectors.demands import demands_of_each, runs_wanting_help

_DEVICES_PER_PAGE = 25
_RUNS_TO_PICK_FROM = 50


def list_context(request: HttpRequest, owner: User) -> dict[str, Any]:
    """Return the template context for the list of devices, which more than one page has."""
    page = page_of(request, linked_devices(owner), _DEVICES_PER_PAGE)
    return {"page": page, "activities": activities(owner, page), "wealth": wealth_of(owner.pk)}


@signed_in("POST")
def confirm(request: SignedInRequest) -> HttpResponse:
    services.confirm_devices(request.user)
    messages.success(request, "Your devices can help again.")
    return redirect("pages:dashboard")


@signed_in("GET")
def live_list(request: SignedInRequest) -> HttpResponse:
    return render(request, "pages/dashboard_live.html", list_context(request, request.user))


@signed_in("GET", "POST")
def show(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    context = _context(request, device_id)
    if context["device"].is_tab or context["device"].revoked_at:
        return render(request, "pages/device/no_settings.html", context)
    runs = list(runs_wanting_help(request.user)[:_RUNS_TO_PICK_FROM])
    form = SettingsForm(request, context["settings"], [run.project.path for run in runs])
    if form.is_valid():
        with form.showing_refusal():
            change_settings(context["device"], form.changes())
            online = context["device"].present
            messages.success(request, "Saved." if online else "Saved, for when it next starts.")
            return redirect(request.path)
    demands = demands_of_each(runs)
    boxes = [
        (box, [(run, demands[run]) for run in runs if run.project.path == box.data["value"]])
        for box in form["projects"]
    ]
    context |= {"form": form, "boxes": boxes}
    return render(request, "pages/device/page.html", context, status=form.status)


@signed_in("POST")
def pause(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    device = get_linked_device(request.user, device_id)
    change_settings(device, {"paused": "resume" not in request.POST})
    return redirect("pages:device", device_id)


@signed_in("GET", "POST")
def rename(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    device = get_linked_device(request.user, device_id)
    form = DeviceForm(request, initial={"name": device.name})
    if form.is_valid():
        services.rename_device(device, form.outcome()["name"])
        messages.success(request, "Renamed.")
        return redirect("pages:device", device_id)
    context = {"device": device, "form": form}
    return render(request, "pages/device/rename.html", context, status=form.status)


@signed_in("GET")
def live(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    return render(request, "pages/device/live.html", _context(request, device_id))


@signed_in("GET", "POST")
def revoke(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    device = get_linked_device(request.user, device_id)
    if request.method != "POST":
        return render(request, "pages/device/revoke.html", {"device": device})
    services.revoke_device(device)
    messages.success(request, f"Revoked {device.name}.")
    return redirect("pages:dashboard")


def _context(request: SignedInRequest, device_id: UUID) -> dict[str, Any]:
    owner = request.user
    device = get_device(owner, device_id)
    [activity] = activities(owner, [device])
    link = device.link or device
    return {
        "device": device,
        "activity": activity,
        "settings": settings_of(device),
        "siblings": [link, *link.siblings.filter(revoked_at=None).order_by("created_at")],
        "energy": total_energy(device.energy.all()),
        "energy_by_run": energy_by_run(owner, device),
        "wealth": wealth_of(owner.pk),
        "site_url": absolute_url(request),
    }
