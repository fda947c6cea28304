"""These views present a checkpoint as a model, with its card, playground and files."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import ModelFiles, RunState
from barnraise.protocol.statement import fingerprint_of, key_text
from barnraise.protocol.trees import tree_in
from barnraise_web.devices.tabs.models import Graph
from barnraise_web.devices.tabs.selectors import playground_of
from barnraise_web.devices.tabs.services import order_graph
from barnraise_web.exports.archive import zipped
from barnraise_web.exports.card import Card
from barnraise_web.exports.folder import contents_of, folder_of
from barnraise_web.exports.mixtures import folder_of_mixture
from barnraise_web.inference.experts.models import Expert
from barnraise_web.inference.experts.selectors import visible_trees
from barnraise_web.inference.experts.services import why_no_base
from barnraise_web.inference.serving.models import Service
from barnraise_web.inference.serving.selectors import describe
from barnraise_web.infra import downloads
from barnraise_web.infra.links import absolute_url
from barnraise_web.infra.signing import signing_key
from barnraise_web.pages.forms.models import QuestionForm
from barnraise_web.pages.guards import public, public_form
from barnraise_web.pages.query import number_in, page_of, text_in
from barnraise_web.pages.returning import to_sign_in
from barnraise_web.pages.views.playground import count_question, question_in
from barnraise_web.pages.views.serving import ask_volunteers
from barnraise_web.projects.selectors import can_manage
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.access import get_run
from barnraise_web.runs.selectors.lineage import stops_in_force
from barnraise_web.runs.selectors.versions import exported, get_checkpoint
from barnraise_web.runs.services import exports, questions

_CONTRIBUTORS_PER_PAGE = 100
_CLIENT = (
    'from openai import OpenAI\n\nclient = OpenAI(base_url="{url}", api_key="YOUR API TOKEN")\n'
)
_USAGE = {
    False: _CLIENT + 'client.completions.create(model="{name}", prompt="Once")',
    True: _CLIENT + 'hello = [{{"role": "user", "content": "Hello"}}]\n'
    'client.chat.completions.create(model="{name}", messages=hello)',
}
"""These examples of calling a served model are keyed by whether the model chats."""


@public_form
@never_cache
def show(request: HttpRequest, run_id: int) -> HttpResponse:
    if "volunteers" in request.POST and not request.user.is_authenticated:
        return to_sign_in(request)
    context = _context(request, run_id)
    context |= _serving(request, context["version"]) | _trees(request, context["run"])
    version, asked = context["version"], context["question"]
    again = {name: getattr(asked, name) for name in ("prompt", "system", "temperature") if asked}
    form = QuestionForm(request, version.run, again)
    if form.is_valid():
        with form.showing_refusal():
            count_question(request)
            if "volunteers" in request.POST and context["may_ask_volunteers"]:
                user: Any = request.user
                question = ask_volunteers(user, [context["service"]], **form.cleaned_data)
            else:
                question = questions.ask(version, **form.cleaned_data)
            return redirect(f"{_address(version)}&question={question.pk}")
    is_stopped = run_id in stops_in_force().runs
    playground = None if is_stopped else playground_of(version)
    is_lacking = not (is_stopped or playground)
    context |= {
        "form": form,
        "playground": playground and playground.model_dump_json(),
        "playground_is_coming": is_lacking and order_graph(version.run, Graph.Purpose.ANSWER),
        "page": page_of(request, context["card"].shares.people, _CONTRIBUTORS_PER_PAGE),
        "fingerprint": fingerprint_of(key_text(signing_key().public_key())),
    }
    return render(request, "pages/model/page.html", context, status=form.status)


@public
@never_cache
def live(request: HttpRequest, run_id: int) -> HttpResponse:
    return render(request, "pages/model/live.html", _context(request, run_id))


@public
def download(request: HttpRequest, run_id: int) -> HttpResponseBase:
    """Send the model's file that was asked for, or else all its files as a zip."""
    if (run := get_run(request.user, run_id)).is_mixture:
        return _download_zip(request, run, folder_of_mixture(run, absolute_url(request)))
    version = _checkpoint(request, run_id)
    if not exports.has_or_orders_files(version):
        messages.info(request, f"The site is making the files of {version}. They appear below.")
        return redirect(_address(version))
    folder = folder_of(Card(version, absolute_url(request)))
    if name := text_in(request, "file"):
        if name not in (files := contents_of(run, folder)):
            raise RefusedError(Code.NOT_FOUND, "The model has no such file.")
        return downloads.download(request, files[name], name.rpartition("/")[2])
    return _download_zip(request, run, folder, f"-version-{version.number}")


@public
def gguf(request: HttpRequest, run_id: int) -> HttpResponseBase:
    """Send one of the files for llama.cpp and Ollama, which are made when someone first asks."""
    version = _checkpoint(request, run_id)
    made = {file.name: file for file in exported(version, as_gguf=True)}
    if file := made.get(text_in(request, "file")):
        content = downloads.Content.of_blob(version.run.store, file)
        return downloads.download(request, content, file.name)
    exports.order_gguf(version)
    return redirect(_address(version))


def _download_zip(
    request: HttpRequest, run: Run, folder: ModelFiles, edition: str = ""
) -> HttpResponseBase:
    name = f"{run.project.slug}-run-{run.pk}{edition}{'-tainted' * bool(folder.taint)}.zip"
    return downloads.download(request, zipped(contents_of(run, folder)), name, "application/zip")


@public
def blob(request: HttpRequest, run_id: int, number: int, blob_hash: str) -> HttpResponseBase:
    """Send a file to the playground in a browser, which has a session and no token."""
    version = get_checkpoint(get_run(request.user, run_id), number)
    playground = playground_of(version)
    for needed in playground.needs if playground else ():
        if needed.hash == blob_hash:
            content = downloads.Content.of_blob(version.run.store, needed)
            return downloads.download(request, content, direct="direct" in request.GET)
    raise RefusedError(Code.NOT_FOUND, "The playground has no such file.")


def _checkpoint(request: HttpRequest, run_id: int) -> Version:
    return get_checkpoint(get_run(request.user, run_id), number_in(request, "version"))


def _address(version: Version) -> str:
    return f"{version.run.get_absolute_url()}model/?version={version.number}"


def _context(request: HttpRequest, run_id: int) -> dict[str, Any]:
    version = _checkpoint(request, run_id)
    card, whole = Card(version, absolute_url(request)), not exports.needs_export(version)
    files = contents_of(version.run, folder_of(card)) if whole else {}
    question = question_in(request, version.questions.all())
    merging = not whole and exports.is_exporting(version)
    converting = exports.is_converting(version)
    return {
        "run": version.run,
        "version": version,
        "card": card,
        "files": sorted(files.items()),
        "size": sum(file.size for file in files.values()),
        "question": question,
        "merging": merging,
        "gguf_files": exported(version, as_gguf=True),
        "why_no_gguf": exports.why_no_gguf(version.run),
        "converting": converting,
        "changing": merging or converting or (question and not question.answered),
    }


def _trees(request: HttpRequest, run: Run) -> dict[str, Any]:
    trees, origin = visible_trees(request.user), run.plan.origin
    manager = can_manage(request.user, run.project)
    experts = Expert.objects.filter(version__run=run, state=Expert.State.ADMITTED)
    return {
        "expert": experts.first(),
        "tree": trees.filter(run=run).first(),
        "grown_from": origin and trees.filter(run=tree_in(origin.name) or 0).first(),
        "may_publish": manager and not why_no_base(run),
        "may_attach": manager and run.state == RunState.FINISHED,
    }


def _serving(request: HttpRequest, version: Version) -> dict[str, Any]:
    run, service = version.run, Service.objects.filter(run=version.run_id).first()
    is_language = not run.plan.blueprint.classifies
    context: dict[str, object] = {
        "service": service,
        "may_serve": settings.PEERS and is_language and can_manage(request.user, run.project),
        "may_ask_volunteers": request.user.pk and service and service.version_id == version.pk,
    }
    if service:
        usage = _USAGE[run.plan.kind == "chat"].format(
            url=absolute_url(request, "/v1"), name=service
        )
        context |= {"served": describe(service), "serving_usage": usage}
    return context
