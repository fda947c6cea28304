"""This module serves the routes that start, steer and read runs."""

from collections.abc import Sequence
from statistics import mean
from typing import Literal

from django.http import StreamingHttpResponse
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from barnraise.protocol.log import Restoration, SignedEntry, sign
from barnraise.protocol.messages import Count, Message
from barnraise.protocol.preview import Preview
from barnraise.protocol.recipe import Recipe, parse_recipe
from barnraise.protocol.resources import (
    ModelFiles,
    MoreTokens,
    NewBlend,
    NewClone,
    NewFork,
    Page,
    RunInfo,
    RunState,
    UpdateInfo,
    VersionInfo,
)
from barnraise_web.accounts.aliases import shown_id
from barnraise_web.accounts.models import Device, Token
from barnraise_web.api import access
from barnraise_web.api.bodies import (
    BYTES,
    Window,
    answer,
    answer_page,
    body_as,
    described,
    json_of,
    query_as,
)
from barnraise_web.audits.selectors import run_for_account
from barnraise_web.deletion.projects import delete_run
from barnraise_web.exports.card import Card
from barnraise_web.exports.folder import folder_of
from barnraise_web.exports.metrics import metrics_download
from barnraise_web.exports.mixtures import folder_of_mixture
from barnraise_web.infra import identity
from barnraise_web.infra.links import absolute_url
from barnraise_web.infra.signing import signing_key
from barnraise_web.projects.selectors import get_project, require_manager
from barnraise_web.runs.models import Run, Update, Version
from barnraise_web.runs.paths.selectors import refuse_a_mixture
from barnraise_web.runs.selectors.access import get_run, visible_runs
from barnraise_web.runs.selectors.lineage import Lineage
from barnraise_web.runs.selectors.overview import Overview
from barnraise_web.runs.selectors.previews import preview_of
from barnraise_web.runs.selectors.versions import get_checkpoint
from barnraise_web.runs.services import budgets, creating, lifecycle


class WhichVersion(Message):
    version: Count | None = None


class Starting(Message):
    start: bool = Field(True, description="If not, it waits in the state ready once prepared.")


class ProjectRuns(APIView):
    @described("list_runs", Page[RunInfo], query=Window)
    def get(self, request: Request, owner: str, slug: str) -> Response:
        """List the project's runs, newest first."""
        runs = visible_runs(request.user).filter(project=get_project(request.user, owner, slug))
        return answer_page(request, lambda a, b: _run_infos(request, list(runs[a:b])))

    @described("start_run", RunInfo, body=Recipe, query=Starting, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Start a run of a recipe whose sources are files of the project, or addresses."""
        user = access.person(request)
        project = get_project(user, owner, slug)
        recipe, start = parse_recipe(json_of(request)), query_as(Starting, request).start
        return answer(_run_info(request, creating.create_run(user, project, recipe, start)), 201)


class ProjectBlends(APIView):
    @described("merge_runs", RunInfo, body=NewBlend, status=201)
    def post(self, request: Request, owner: str, slug: str) -> Response:
        """Merge finished fine-tunes of one base. The result is a run that finishes by itself."""
        user = access.person(request)
        run = creating.blend_runs(user, get_project(user, owner, slug), body_as(NewBlend, request))
        return answer(_run_info(request, run), 201)


class RunDetail(APIView):
    @described("get_run", RunInfo)
    def get(self, request: Request, run_id: int) -> Response:
        """Get a run, with its state and its newest figures."""
        return answer(_run_info(request, get_run(request.user, run_id)))

    @described("delete_run", RunInfo)
    def delete(self, request: Request, run_id: int) -> Response:
        """Delete a run for good, and get its last description in the answer.

        If the run has started, your token needs the scope `admin`.
        """
        run = get_run(request.user, run_id)
        user = access.person(request, Token.Scope.ADMIN if run.started_at else None)
        info = _run_info(request, run)
        delete_run(user, run.pk)
        return answer(info)


class RunPreview(APIView):
    @described("preview_run", Preview)
    def get(self, request: Request, run_id: int) -> Response:
        """Show what a prepared run trains on, and what its training takes.

        You must be one of those who manage its project.
        """
        run = get_run(user := access.person(request), run_id)
        require_manager(user, run.project)
        return answer(preview_of(run))


class RunExtension(APIView):
    @described("extend_run", RunInfo, body=MoreTokens)
    def post(self, request: Request, run_id: int) -> Response:
        """Add tokens to the run's budget. A finished run then goes on training."""
        run = get_run(user := access.person(request), run_id)
        run = budgets.extend(user, run.pk, body_as(MoreTokens, request).tokens)
        return answer(_run_info(request, run))


class RunClones(APIView):
    @described("clone_run", RunInfo, body=NewClone, status=201)
    def post(self, request: Request, run_id: int) -> Response:
        """Start a new run of the same recipe, from the beginning."""
        run = get_run(user := access.person(request), run_id)
        clone = creating.clone_run(user, run, **dict(body_as(NewClone, request)))
        return answer(_run_info(request, clone), 201)


class RunForks(APIView):
    @described("fork_run", RunInfo, body=NewFork, status=201)
    def post(self, request: Request, run_id: int) -> Response:
        """Start a new run that goes on from one of this run's checkpoints."""
        run, new = get_run(user := access.person(request), run_id), body_as(NewFork, request)
        checkpoint = get_checkpoint(run, new.version)
        fork = creating.fork_run(user, checkpoint, new.name or run.name, new.tokens)
        return answer(_run_info(request, fork), 201)


class RunCommand(APIView):
    @described("command_run", RunInfo)
    def post(self, request: Request, run_id: int, command: str) -> Response:
        """Tell the run to `start`, `pause`, `resume` or `cancel`.

        Repeating a command changes nothing.
        """
        user = access.person(request)
        run = lifecycle.command(user, get_run(user, run_id).pk, command)
        return answer(_run_info(request, run))


class RunVersions(APIView):
    @described("list_versions", Page[VersionInfo], query=Window)
    def get(self, request: Request, run_id: int) -> Response:
        """List the run's versions, oldest first, each with the patch that leads to it."""
        refuse_a_mixture(run := get_run(request.user, run_id))
        versions, lineage = run.versions.select_related("parent"), Lineage(run)
        return answer_page(request, lambda a, b: [_version_info(v, lineage) for v in versions[a:b]])


class RunLog(APIView):
    @described("list_log", Page[SignedEntry], query=Window)
    def get(self, request: Request, run_id: int) -> Response:
        """List the signed log entry of every version. An entry's offset is its version's number."""
        device = request.auth if isinstance(request.auth, Device) else None
        run = run_for_account(run_id, request.user, device.owner if device else None)
        versions = run.versions.only("run", "entry")
        return answer_page(
            request,
            lambda a, b: [v.signed_entry for v in versions.filter(number__gte=a, number__lt=b)],
        )


class SiteRestoration(APIView):
    @described("get_restoration", SignedEntry)
    def get(self, request: Request) -> Response:
        """Get a signed statement of when the site last went back to a backup.

        Going back to a backup excuses a break in the logs of the site's runs.
        """
        return answer(sign(Restoration(at=identity.restored()).model_dump_json(), signing_key()))


class RunUpdates(APIView):
    @described("list_updates", Page[UpdateInfo], query=Window)
    def get(self, request: Request, run_id: int) -> Response:
        """List the run's history: every update, with its author and its weight, oldest first."""
        device = request.auth if isinstance(request.auth, Device) else None
        run = run_for_account(run_id, request.user, device.owner if device else None)
        updates = run.updates.select_related("lease__device__owner", "round__result", "award")
        lineage = Lineage(run)
        return answer_page(request, lambda a, b: [_update_info(u, lineage) for u in updates[a:b]])


class RunModel(APIView):
    @described("get_model", ModelFiles, query=WhichVersion)
    def get(self, request: Request, run_id: int) -> Response:
        """List the files of a checkpoint, by default the newest. Each is a blob of the run.

        While the site merges the checkpoint into its base, the answer is `not_ready`. For a model
        of paths, the files are its modules and its router.
        """
        run, number = get_run(request.user, run_id), query_as(WhichVersion, request).version
        if run.is_mixture:
            return answer(folder_of_mixture(run, absolute_url(request), number))
        return answer(folder_of(Card(get_checkpoint(run, number), absolute_url(request))))


def _run_info(request: Request, run: Run) -> RunInfo:
    return _run_infos(request, [run])[0]


def _run_infos(request: Request, runs: Sequence[Run]) -> list[RunInfo]:
    overview = Overview(runs)
    return [_info_from(overview, request, run) for run in runs]


def _info_from(overview: Overview, request: Request, run: Run) -> RunInfo:
    heads = [each.newest for each in run.training_runs] if run.head else []
    losses = [head.training_loss for head in heads if head.training_loss is not None]
    return RunInfo(
        id=run.pk,
        name=run.name,
        project=run.project.path,
        state=RunState(run.state),
        status=overview.status(run),
        note=run.note,
        plan=run.plan if run.plan_data else None,
        comparison=run.comparison,
        settings=overview.choices(run),
        rollbacks=overview.rollbacks(run),
        heals=overview.heals(run),
        access=run.access_in_force,
        progress=run.progress,
        parameters=run.plan.architecture.parameters if run.plan_data else None,
        tokens=run.tokens,
        version=sum(head.number for head in heads) if heads else None,
        devices=overview.devices(run),
        training_loss=mean(losses) if losses else None,
        evaluation=overview.evaluation(run),
        url=absolute_url(request, run.get_absolute_url()),
        paths=[path.pk for path in run.parts],
        whole=run.mixture_id,
        stopped=overview.is_stopped(run),
        training_seconds=run.training_seconds,
    )


def _version_info(version: Version, lineage: Lineage) -> VersionInfo:
    is_stored = version.checkpoint or version.pk == version.run.head_id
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
        taint=lineage.taint_of(version.number) if is_stored else "",
        training_seconds=version.training_seconds,
    )


def _update_info(update: Update, lineage: Lineage) -> UpdateInfo:
    run, result = update.run, update.round.result if update.round else None
    settled = hasattr(update, "award") and update.award.settled
    return UpdateInfo(
        lease=str(update.lease_id),
        account=update.lease.device.owner.shown_as,
        device=shown_id(update.lease.device),
        hash=update.hash if settled else None,
        replayable=settled and run.plan.audited and update.lease.edition == run.edition,
        state=update.state,
        steps=update.steps,
        tokens=update.tokens,
        start_version=update.lease.terms.start.number,
        merged_into=result.number if result else None,
        weight=update.weight,
        reason=update.reason,
        dropped=bool(lineage.what_dropped(update)),
    )


class WhichFormat(Message):
    # DRF's own negotiation would take this name for itself. Ours does not read it.
    format: Literal["csv", "tensorboard"] = "csv"


class RunMetrics(APIView):
    @described("get_metrics", BYTES, query=WhichFormat)
    def get(self, request: Request, run_id: int) -> StreamingHttpResponse:
        """Download the losses, throughput and traffic of every version.

        The file is either CSV or a TensorBoard event file.
        """
        run = get_run(request.user, run_id)
        return metrics_download(run, query_as(WhichFormat, request).format)
