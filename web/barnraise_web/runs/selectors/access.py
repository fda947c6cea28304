"""Who can see which run, and which of its blobs."""

from django.db.models import Q, QuerySet

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Blob
from barnraise_web.projects.models import Member, Project
from barnraise_web.projects.selectors import PUBLIC, Visitor, visible_projects
from barnraise_web.runs.models import Run, Stop


def _among_invited(account_id: int | None) -> Q:
    invitations = Member.objects.filter(account=account_id or 0).values("project")
    return Q(project__owner=account_id or 0) | Q(project__in=invitations)


def visible_runs(visitor: Visitor) -> QuerySet[Run]:
    runs = Run.objects.select_related("project__owner", "head").order_by("-pk")
    if not visitor.is_staff:
        runs = runs.filter(~Q(access="private") | _among_invited(visitor.pk))
    return runs.filter(project__in=visible_projects(visitor))


def runs_open_to(account_id: int) -> QuerySet[Run]:
    """Those that the account's devices may help, if they are running and nobody is banned."""
    runs = Run.objects.filter(Q(access="open") | _among_invited(account_id))
    return runs.filter(project__in=Project.objects.filter(PUBLIC)).exclude(barred=account_id)


def stop_on(run: Run | None) -> Stop | None:
    """The operator's, on that run or on the whole site."""
    return Stop.objects.filter(Q(run=None) | Q(run=run)).first()


def get_run(visitor: Visitor, run_id: int) -> Run:
    if run := visible_runs(visitor).filter(pk=run_id).first():
        return run
    raise RefusedError(Code.NOT_FOUND, f"There is no run {run_id} on this site.")


def published_blob(run: Run, blob_hash: str) -> Blob | None:
    """A patch, or a file of a checkpoint: what anyone who sees the run can read."""
    if version := run.versions.filter(patch_hash=blob_hash).first():
        return version.patch
    if version := run.versions.filter(weights_hash=blob_hash, checkpoint=True).first():
        return version.weights
    files = (file for file in run.companion_files if file["hash"] == blob_hash)
    return next(map(Blob.model_validate, files), None)
