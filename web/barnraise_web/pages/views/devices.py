"""A person's own devices."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from barnraise_web.accounts import services
from barnraise_web.accounts.models import User
from barnraise_web.credit.selectors import credit_of, held_of
from barnraise_web.pages.forms.accounts import DeviceForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import page_of
from barnraise_web.pages.selectors.fleet import activities, get_device, linked_devices

_DEVICES_PER_PAGE = 25


def list_context(request: HttpRequest, owner: User) -> dict[str, Any]:
    """For the list of devices, which more than one page has."""
    page = page_of(request, linked_devices(owner), _DEVICES_PER_PAGE)
    credit = {"credit": credit_of(owner.pk), "held": held_of(owner.pk)}
    return {"page": page, "activities": activities(owner, page), **credit}


@signed_in("GET")
def live_list(request: SignedInRequest) -> HttpResponse:
    return render(request, "pages/device/list_live.html", list_context(request, request.user))


@signed_in("GET", "POST")
def show(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    context = _context(request.user, device_id)
    form = DeviceForm(request, initial={"name": context["device"].name})
    if form.is_valid():
        services.rename_device(context["device"], form.cleaned_data["name"])
        messages.success(request, "Renamed.")
        return redirect(request.path)
    return render(request, "pages/device/page.html", context | {"form": form}, status=form.status)


@signed_in("GET")
def live(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    return render(request, "pages/device/status.html", _context(request.user, device_id))


@signed_in("GET", "POST")
def revoke(request: SignedInRequest, device_id: UUID) -> HttpResponse:
    device = get_device(request.user, device_id)
    if request.method != "POST":
        return render(request, "pages/device/revoke.html", {"device": device})
    services.revoke_device(device)
    messages.success(request, f"Revoked {device.name}.")
    return redirect("pages:dashboard")


def _context(owner: User, device_id: UUID) -> dict[str, Any]:
    device = get_device(owner, device_id)
    [activity] = activities(owner, [device])
    return {"device": device, "activity": activity, "credit": credit_of(owner.pk)}
