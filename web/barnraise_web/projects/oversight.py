"""The log of decisions, reports on projects, and a project's probes."""

from django.db import transaction
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_PROBES
from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Action, Probe, Project, Report
from barnraise_web.projects.selectors import Visitor, require_manager, require_operator

MAX_STATEMENT_LENGTH = 5_000
"""Of a report, an appeal, or an operator's reason."""


def log(
    actor: Visitor | None, text: str, project: Project | None = None, run: int | None = None
) -> None:
    """With no actor, the site decided. Whoever sees a run sees its entries."""
    actor_id = actor.pk if actor else None
    Action.objects.create(actor_id=actor_id, text=text, project=project, run_number=run)


@transaction.atomic
def report_project(visitor: Visitor, project: Project, text: str) -> None:
    report = project.reports.create(reporter_id=visitor.pk, text=text)
    _log_for_operators(None, f"Received report {report.pk}.", project)


@transaction.atomic
def close_report(user: User, report_id: int) -> None:
    require_operator(user)
    if report := Report.objects.filter(pk=report_id, closed_at=None).first():
        Report.objects.filter(pk=report_id).update(closed_at=timezone.now())
        _log_for_operators(user, f"Closed report {report_id}.", report.project)


def add_probe(user: User, project: Project, prompt: str, text: str) -> Probe:
    require_manager(user, project)
    if project.probes.count() >= MAX_PROBES:
        raise RefusedError(Code.TOO_LARGE, f"A project can have {MAX_PROBES} probes. Remove one.")
    return project.probes.get_or_create(prompt=prompt, text=text)[0]


def remove_probe(user: User, project: Project, probe_id: int) -> None:
    require_manager(user, project)
    project.probes.filter(pk=probe_id).delete()


def _log_for_operators(actor: User | None, text: str, project: Project) -> None:
    Action.objects.create(actor=actor, text=text, project=project, operators_only=True)
