"""These views let a person hide their name, download their data, and delete their account."""

from allauth.account.decorators import reauthentication_required
from django.contrib import auth, messages
from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.utils.http import content_disposition_header

from barnraise.protocol.errors import Code, RefusedError
from barnraise_web.accounts import aliases
from barnraise_web.deletion import accounts
from barnraise_web.exports import account
from barnraise_web.pages.forms.projects import DeletionForm
from barnraise_web.pages.guards import SignedInRequest, signed_in


@signed_in("GET")
def show(request: SignedInRequest) -> HttpResponse:
    context = {"projects": accounts.owned_projects(request.user)}
    return render(request, "pages/privacy/page.html", context)


@signed_in("POST")
def hide_name(request: SignedInRequest) -> HttpResponse:
    if (choice := request.POST.get("name")) not in ("hide", "show"):
        raise RefusedError(Code.INVALID, "Nothing was changed. Use the button under Privacy.")
    aliases.set_hidden(request.user, choice == "hide")
    messages.success(request, f"Your work is now shown as {request.user.shown_as}.")
    return redirect("pages:privacy")


@signed_in("POST")
def export(request: SignedInRequest) -> StreamingHttpResponse:
    name = content_disposition_header(True, f"barnraise-{request.user.username}.json")
    pieces = account.export(request.user)
    return StreamingHttpResponse(pieces, "application/json", headers={"Content-Disposition": name})


@signed_in("GET", "POST")
@reauthentication_required  # type: ignore[untyped-decorator]
def delete(request: SignedInRequest) -> HttpResponse:
    form = DeletionForm(request, path=request.user.username)
    if form.is_valid():
        with form.showing_refusal():
            accounts.delete_account(request.user, form.cleaned_data["confirm"])
            auth.logout(request)
            messages.success(request, "Your account is deleted. Thank you for helping.")
            return redirect("pages:home")
    return render(request, "pages/privacy/delete.html", {"form": form}, status=form.status)
