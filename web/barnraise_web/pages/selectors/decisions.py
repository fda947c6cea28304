"""This module reads the operator's log.

The log lists what was decided on the site's pages, and every edit in the admin.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db.models import Exists, OuterRef, QuerySet, Value
from django.urls import reverse

from barnraise_web.accounts.models import User
from barnraise_web.projects.models import Action
from barnraise_web.runs.models import Run


@dataclass(frozen=True)
class Decision:
    actor: User | None
    text: str
    created_at: datetime
    place: str = ""
    address: str = ""
    """This address leads to the decision's place, and is empty if the place has been deleted."""
    quoted: str = ""


def decision_keys() -> QuerySet[Any, Any]:
    """Return the keys of all decisions and admin edits, newest first.

    The admin keeps its own record of all its forms, so no edit can bypass the log.
    """
    actions = Action.objects.order_by().values_list("created_at", "pk", Value(False))
    edits = LogEntry.objects.order_by().values_list("action_time", "pk", Value(True))
    return actions.union(edits, all=True).order_by("-created_at", "-pk")


def decisions_of(keys: Iterable[tuple[datetime, int, bool]]) -> list[Decision]:
    wanted = [(key, is_edit) for _, key, is_edit in keys]
    actions = (
        Action.objects.select_related("actor", "project__owner", "report")
        .annotate(has_run=Exists(Run.objects.filter(pk=OuterRef("run_number"))))
        .in_bulk([key for key, is_edit in wanted if not is_edit])
    )
    edits = LogEntry.objects.select_related("user", "content_type").in_bulk(
        [key for key, is_edit in wanted if is_edit]
    )
    return [
        _of_edit(edits[key]) if is_edit else _of_action(actions[key])
        for key, is_edit in wanted
        if key in (edits if is_edit else actions)
    ]


def _of_action(action: Any) -> Decision:
    """Return an action as a decision. The action must be annotated as in `decisions_of`."""
    project, run, place, address = action.project, action.run_number, "", ""
    if project and project.deleted_at:
        place = project.name
    elif project and run:
        place = f"{project.path}, run {run}{'' if action.has_run else ', since deleted'}"
        address = reverse("pages:trust", args=[run]) if action.has_run else ""
    elif project:
        place, address = project.path, project.get_absolute_url()
    quoted = action.report.text if action.report else ""
    return Decision(action.actor, action.text, action.created_at, place, address, quoted)


def _of_edit(edit: LogEntry) -> Decision:
    deed = "Added" if edit.is_addition() else "Deleted" if edit.is_deletion() else "Edited"
    kind = edit.content_type.name if edit.content_type else "row"
    details = edit.get_change_message() if edit.is_change() else ""
    text = f"{deed} the {kind} {edit.object_repr} in the admin. {details}"
    return Decision(edit.user, text.strip(), edit.action_time)
