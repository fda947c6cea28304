"""These views make a run from a form, another run's recipe, or finished fine-tunes."""

from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect, render

from barnraise.protocol.files import FileState
from barnraise.protocol.recipe import parse_recipe
from barnraise.protocol.resources import RunState
from barnraise_web.deletion.projects import delete_run
from barnraise_web.pages.forms.models import BlendForm
from barnraise_web.pages.forms.runs import PRETRAINED, RunForm
from barnraise_web.pages.forms.trust import explain_access
from barnraise_web.pages.guards import SignedInRequest, signed_in
from barnraise_web.pages.query import number_in
from barnraise_web.pages.selectors.sizes import (
    PRETRAINED_MODELS,
    facts_of,
    size_offers,
    suggested_size,
)
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.selectors import get_project, require_may_add
from barnraise_web.runs.models import Run
from barnraise_web.runs.services import creating, lifecycle

_MAX_CANDIDATES = 100


@signed_in("GET", "POST")
def start(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    """Show the form for a new run, and create the run when the form is posted.

    With `from` in the query, the form begins as that run's recipe. If that run never started, the
    new run replaces it. With `file`, that file is chosen as the data, or as the model to fine-tune.
    """
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    original = project.runs.filter(pk=number_in(request, "from") or 0).first()
    files = list(project.files.filter(is_model=False))
    last = original or project.runs.roots().filter(blended_from=None).order_by("pk").last()
    chosen = project.files.filter(pk=key).first() if (key := number_in(request, "file")) else None
    likely = [chosen] if chosen and not chosen.is_model else _likely_files(files, last)
    data = facts_of(likely)
    offers, hub_models = size_offers(data), PRETRAINED_MODELS[data.kind]
    suggested = suggested_size(offers, data) if data.kind == "text" else PRETRAINED
    uploaded = list(project.files.filter(is_model=True).values_list("name", flat=True))
    form = RunForm(request, files, original)
    usual = {"uploads": [file.name for file in likely], "pretrained": (uploaded + hub_models)[0]}
    # A new run may have other data or another base, so only a draft hands its access on.
    draft = original if original and lifecycle.may_discard(original) else None
    access = {"access": draft.access} if draft else {}
    form.initial = {**usual, "size": suggested, **form.initial, **access}
    if chosen and chosen.is_model:
        form.initial |= {"size": PRETRAINED, "pretrained": chosen.name}
    explain_access(form, project)
    if original and not draft and (reason := creating.why_a_clone_would_differ(original)):
        form.ask_about_other_data(reason)
    if form.is_valid():
        with form.showing_refusal(), transaction.atomic():
            if draft:
                delete_run(request.user, draft.pk)
            return redirect(creating.create_run(request.user, project, form.recipe(), start=False))
    context = {
        "project": project,
        "form": form,
        "offers": offers,
        "suggested": suggested,
        "models": uploaded + hub_models,
        "pictures": data.kind == "pictures",
    }
    return render(request, "pages/run/new.html", context, status=form.status)


def _likely_files(files: list[DataFile], last: Run | None) -> list[DataFile]:
    """Return the usable files that came after the last run, or else that run's own files.

    Pictures and text do not mix, so only one of the two kinds is returned.
    """
    usable = [f for f in files if f.state not in (FileState.UNCLEAR, FileState.UNREADABLE)]
    if last:
        used = {source.path for source in parse_recipe(last.recipe).data.sources}
        newer = [file for file in usable if file.created_at > last.created_at]
        usable = newer or [file for file in usable if file.name in used]
    pictures = [facts_of([file]).kind == "pictures" for file in usable]
    return [file for file, kind in zip(usable, pictures, strict=True) if kind == pictures[-1]]


@signed_in("GET", "POST")
def blend(request: SignedInRequest, owner: str, slug: str) -> HttpResponse:
    project = get_project(request.user, owner, slug)
    require_may_add(request.user, project)
    finished = project.runs.filter(state=RunState.FINISHED).order_by("-pk")[:_MAX_CANDIDATES]
    form = BlendForm(request, [run for run in finished if run.plan.origin and run.has_checkpoints])
    if form.is_valid():
        with form.showing_refusal():
            return redirect(creating.blend_runs(request.user, project, form.blend()))
    context = {"project": project, "form": form}
    return render(request, "pages/run/blend.html", context, status=form.status)
