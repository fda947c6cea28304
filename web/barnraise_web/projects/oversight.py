"""This module keeps the records that projects are overseen by: decisions, reports and probes."""

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_PROBES
from barnraise_web.accounts import mail
from barnraise_web.accounts.models import User
from barnraise_web.infra import events
from barnraise_web.projects.models import Action, Probe, Project, Report
from barnraise_web.projects.selectors import Visitor, require_manager, require_operator

MAX_STATEMENT_LENGTH = 5_000
"""A report, an appeal or an operator's reason may have this many characters."""


def log(
    actor: Visitor | None, text: str, project: Project | None = None, run: int | None = None
) -> None:
    """Add a decision to the log.

    No actor means that the site decided. Whoever can see a run can see its entries.
    """
    actor_id = actor.pk if actor else None
    Action.objects.create(actor_id=actor_id, text=text, project=project, run_number=run)


@transaction.atomic
def decide_on(operator: Visitor, project: Project, status: str, note: str = "") -> None:
    """Approve or reject the project, and tell its owner.

    A note explains one decision, so the next decision replaces it.
    """
    require_operator(operator)
    if status == project.status:
        return
    project.status, project.status_note = status, note
    project.save(update_fields=["status", "status_note"])
    log(operator, f"Marked the project as {status}.", project)
    news = f"{project.path} is {project.get_status_display().lower()}"
    paragraphs = [f"Your project {news}.", note, settings.PUBLIC_URL + project.get_absolute_url()]
    mail.post(project.owner.email, news, "\n\n".join(filter(None, paragraphs)))
    for run_id in project.runs.filter(ended_at=None).values_list("pk", flat=True):
        events.changed(events.run_group(run_id))


@transaction.atomic
def report_project(visitor: Visitor, project: Project, text: str) -> None:
    report = project.reports.create(reporter_id=visitor.pk, text=text)
    _log_for_operators(None, f"Received report {report.pk}.", report)


@transaction.atomic
def close_report(user: User, report_id: int) -> None:
    require_operator(user)
    if report := Report.objects.filter(pk=report_id, closed_at=None).first():
        Report.objects.filter(pk=report_id).update(closed_at=timezone.now())
        _log_for_operators(user, f"Closed report {report_id}.", report)


def add_probe(user: User, project: Project, prompt: str, text: str) -> Probe:
    require_manager(user, project)
    if project.probes.count() >= MAX_PROBES:
        raise RefusedError(Code.TOO_LARGE, f"A project can have {MAX_PROBES} probes. Remove one.")
    return project.probes.get_or_create(prompt=prompt, text=text)[0]


def remove_probe(user: User, project: Project, probe_id: int) -> None:
    require_manager(user, project)
    project.probes.filter(pk=probe_id).delete()


def _log_for_operators(actor: User | None, text: str, report: Report) -> None:
    Action.objects.create(
        actor=actor, text=text, project=report.project, report=report, operators_only=True
    )
