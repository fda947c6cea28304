"""Starting, steering and reading runs."""

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.messages import Count, Message
from barnraise.protocol.recipe import Recipe, parse_recipe
from barnraise.protocol.resources import (
    Evaluation,
    ModelFiles,
    Page,
    RunInfo,
    RunState,
    UpdateInfo,
    VersionInfo,
)
from barnraise_web.accounts.models import Device
from barnraise_web.api import access
from barnraise_web.api.bodies import Window, answer, answer_page, described, json_of, query_as
from barnraise_web.infra.links import absolute_url
from barnraise_web.projects.selectors import get_project
from barnraise_web.runs.models import Run, Update, Version
from barnraise_web.runs.selectors.access import get_run, visible_runs
from barnraise_web.runs.selectors.progress import newest_choices, present_in, status_of
from barnraise_web.runs.selectors.versions import (
    heals_of,
    model_files,
    newest_evaluation,
    rollbacks_of,
)
from barnraise_web.runs.services import lifecycle
from barnraise_web.trust.selectors import run_for_account


class WhichVersion(Message):
    version: Count | None = None


class ProjectRuns(APIView):
    @described("list_runs", Page[RunInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """The project's runs, newest first."""
        runs = visible_runs(request.user).filter(project=get_project(request.user, owner, slug))
        return answer_page(request, lambda a, b: [_run_info(request, run) for run in runs[a:b]])

    @described("start_run", RunInfo, body=Recipe, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Start a run of a recipe whose `data.files` names uploads of the project."""
        user = access.person(request)
        project = get_project(user, owner, slug)
        run = lifecycle.create_run(user, project, parse_recipe(json_of(request)))
        return answer(_run_info(request, run), 201)


class RunDetail(APIView):
    @described("get_run", RunInfo)
    def get(self, request: Request, run_id: int) -> Response:
        return answer(_run_info(request, get_run(request.user, run_id)))


class RunCommand(APIView):
    @described("command_run", RunInfo)
    def post(self, request: Request, run_id: int, command: str) -> Response:
        """`pause`, `resume` or `cancel`. Repeating a command changes nothing."""
        user = access.person(request)
        run = lifecycle.command(user, get_run(user, run_id).pk, command)
        return answer(_run_info(request, run))


class RunVersions(APIView):
    @described("list_versions", Page[VersionInfo], query=Window)
    def get(self, request: Request, run_id: int) -> Response:
        """Every version, oldest first, with the patch that leads to it."""
        versions = get_run(request.user, run_id).versions.select_related("parent")
        return answer_page(request, lambda a, b: [_version_info(v) for v in versions[a:b]])


class RunUpdates(APIView):
    @described("list_updates", Page[UpdateInfo], query=Window)
    def get(self, request: Request, run_id: int) -> Response:
        """The history: every update, with its author and its weight, oldest first."""
        device = request.auth if isinstance(request.auth, Device) else None
        run = run_for_account(run_id, request.user, device.owner if device else None)
        updates = run.updates.select_related("lease__device__owner", "round__result", "award")
        return answer_page(request, lambda a, b: [_update_info(u) for u in updates[a:b]])


class RunModel(APIView):
    @described("get_model", ModelFiles, query=WhichVersion)
    def get(self, request: Request, run_id: int) -> Response:
        """The files of a checkpoint, by default the newest. Each is a blob of the run."""
        version = query_as(WhichVersion, request).version
        return answer(model_files(get_run(request.user, run_id), version))


def _run_info(request: Request, run: Run) -> RunInfo:
    evaluated = newest_evaluation(run)
    return RunInfo(
        id=run.pk,
        name=run.name,
        project=run.project.path,
        state=RunState(run.state),
        status=status_of(run),
        note=run.note,
        plan=run.plan,
        settings=newest_choices(run),
        rollbacks=rollbacks_of(run),
        heals=heals_of(run),
        access=run.access,
        progress=run.progress,
        parameters=run.plan.architecture.parameters,
        tokens=run.tokens,
        version=run.head.number if run.head else None,
        devices=present_in(run).count(),
        training_loss=run.head.training_loss if run.head else None,
        evaluation=Evaluation(
            version=evaluated.number, loss=evaluated.held_out_loss or 0.0, sample=evaluated.sample
        )
        if evaluated
        else None,
        url=absolute_url(request, run.get_absolute_url()),
    )


def _version_info(version: Version) -> VersionInfo:
    return VersionInfo(
        number=version.number,
        hash=version.hash,
        created_at=version.created_at,
        tokens=version.steps * version.run.plan.step_tokens,
        training_loss=version.training_loss,
        check_loss=version.check_loss,
        held_out_loss=version.held_out_loss,
        checkpoint=version.checkpoint,
        parent=version.parent.number if version.parent else None,
        cause=version.cause,
        patch=version.patch if version.patch_hash else None,
    )


def _update_info(update: Update) -> UpdateInfo:
    run, result = update.run, update.round.result if update.round else None
    settled = hasattr(update, "award") and update.award.settled
    return UpdateInfo(
        lease=str(update.lease_id),
        account=update.lease.device.owner.username,
        device=str(update.lease.device_id),
        hash=update.hash if settled else None,
        replayable=settled and run.plan.audited and update.lease.edition == run.edition,
        state=update.state,
        steps=update.steps,
        tokens=update.tokens,
        start_version=update.lease.terms.start.number,
        merged_into=result.number if result else None,
        weight=update.weight,
        reason=update.reason,
    )
