"""These views edit a project's settings and webhooks, and delete the project."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from barnraise.protocol.members import ProjectChange
from barnraise_web.coordinator import access_changes
from barnraise_web.deletion.projects import delete_project
from barnraise_web.pages.confirming import ask_first
from barnraise_web.pages.forms.base import PageForm
from barnraise_web.pages.forms.projects import DeletionForm, HubTokenForm, ProjectForm, WebhookForm
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.revealing import reveal_at, secret_context
from barnraise_web.projects.models import Project, Role
from barnraise_web.projects.quotas import storage_quota, storage_used, storage_used_by
from barnraise_web.projects.selectors import get_project, get_project_as
from barnraise_web.runs.notices import webhooks


@signed_in("GET", "POST")
def edit(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project_as(request.user, owner, slug, Role.ADMIN)
    initial = {name: getattr(project, name) for name in ProjectForm.base_fields}
    form = ProjectForm(request, initial=initial)
    if form.is_valid():
        access_changes.change_project(request.user, project, ProjectChange(**form.changes()))
        return redirect(project)
    context = {
        "form": form,
        "project": project,
        "has_hub_token": bool(project.hub_token),
        "webhooks": project.webhooks.prefetch_related("deliveries"),
        "used_here": storage_used_by(project),
        "used": storage_used(project.owner),
        "quota": storage_quota(project.owner),
    }
    return render(request, "pages/project/edit.html", context, status=form.status)


@signed_in("GET", "POST")
def hub_token(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project, form = get_project_as(request.user, owner, slug, Role.ADMIN), HubTokenForm(request)
    if request.method != "POST" and "remove" in request.GET:
        return ask_first(
            request,
            "Remove the Hugging Face token?",
            "The project can then fetch no gated model or data set. The site keeps no copy of it.",
            "Remove the token",
            _settings_page(project),
            remove="yes",
        )
    if (removing := "remove" in request.POST) or form.is_valid():
        with form.showing_refusal():
            change = ProjectChange(hub_token="" if removing else form.cleaned_data["token"])
            access_changes.change_project(request.user, project, change)
            messages.success(request, f"{'Removed' if removing else 'Saved'} the token.")
            return redirect(_settings_page(project))
    return _ask(request, project, form, "Set the token")


@signed_in("GET", "POST")
def add_webhook(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project, form = get_project_as(request.user, owner, slug, Role.ADMIN), WebhookForm(request)
    if form.is_valid():
        with form.showing_refusal():
            webhook = webhooks.add(request.user, project, form.cleaned_data["url"])
            address = reverse("pages:webhook", args=[owner, slug, webhook.pk])
            return reveal_at(request, address, webhook.secret)
    return _ask(request, project, form, "Add a webhook")


@signed_in("GET")
def show_webhook(request: SignedInRequest, owner: str, slug: str, webhook_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    webhook = webhooks.get_webhook(request.user, project, int(webhook_id))
    context = {"webhook": webhook, "back": _settings_page(project)} | secret_context(request)
    return render(request, "pages/project/webhook_made.html", context)


@signed_in("POST")
def try_webhook(request: SignedInRequest, owner: str, slug: str, webhook_id: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    webhooks.send_test(request.user, project, int(webhook_id))
    messages.success(request, "A test is on its way. Its outcome is listed under the webhook.")
    return redirect(_settings_page(project))


@signed_in("GET", "POST")
def remove_webhook(
    request: SignedInRequest, owner: str, slug: str, webhook_id: str
) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    if request.method != "POST":
        webhook = webhooks.get_webhook(request.user, project, int(webhook_id))
        return ask_first(
            request,
            f"Remove the webhook to {webhook}?",
            "Its secret and its deliveries go too. If you add it again, it has a new secret.",
            "Remove the webhook",
            _settings_page(project),
        )
    webhooks.remove(request.user, project, int(webhook_id))
    messages.success(request, "Removed the webhook.")
    return redirect(_settings_page(project))


@signed_in("GET", "POST")
def delete(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project_as(request.user, owner, slug, Role.OWNER)
    form = DeletionForm(request, path=project.path)
    if form.is_valid():
        with form.showing_refusal():
            delete_project(request.user, project, form.cleaned_data["confirm"])
            messages.success(request, f"Deleted {project}.")
            return redirect("pages:dashboard")
    context = {"form": form, "project": project, "back": _settings_page(project)}
    return render(request, "pages/project/delete.html", context, status=form.status)


def _ask(request: SignedInRequest, project: Project, form: PageForm, title: str) -> HttpResponse:
    context = {"form": form, "title": title, "about": project, "back": _settings_page(project)}
    return render(request, "pages/trust/statement.html", context, status=form.status)


def _settings_page(project: Project) -> str:
    return f"{project.get_absolute_url()}edit/"
