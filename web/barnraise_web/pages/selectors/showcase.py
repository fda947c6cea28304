"""This module chooses the runs and projects that the public pages put forward."""

from django.contrib.auth.models import AnonymousUser
from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from barnraise.protocol.resources import RunState
from barnraise_web.credit.models import Balance
from barnraise_web.projects.models import Project
from barnraise_web.projects.selectors import Visitor, visible_projects
from barnraise_web.runs.models import Run
from barnraise_web.runs.selectors.access import stopped_runs, visible_runs
from barnraise_web.runs.selectors.lineage import stops_in_force
from barnraise_web.runs.selectors.progress import present_participants

_MAX_FILTER_CHOICES = 200


def featured_run() -> Run | None:
    """Return the run for the front page, preferring a live run that has devices.

    If no run is live, return the latest to finish, or else a paused one.
    """
    runs = visible_runs(AnonymousUser()).with_rounds()
    runs = runs.exclude(pk__in=list(stops_in_force().runs))
    helped = Exists(present_participants().filter(run=OuterRef("pk")))
    live = runs.filter(state__in=[RunState.RUNNING, RunState.FINISHING])
    return (
        live.order_by(helped.desc(), "-pk").first()
        or runs.filter(state=RunState.FINISHED).order_by("-ended_at").first()
        or runs.filter(state=RunState.PAUSED).first()
    )


def project_cards(visitor: Visitor, search: str = "") -> QuerySet[Project]:
    projects = visible_projects(visitor)
    for word in search.split():
        projects = projects.filter(
            Q(name__icontains=word)
            | Q(description__icontains=word)
            | Q(owner__username__icontains=word)
        )
    seen = Q(runs__in=visible_runs(visitor).roots().order_by().values("pk"))
    stopped = Q(runs__in=list(stopped_runs()))
    return projects.annotate(
        run_count=Count("runs", filter=seen),
        running_count=Count("runs", filter=seen & Q(runs__state=RunState.RUNNING) & ~stopped),
        stopped_count=Count("runs", filter=seen & stopped),
    )


def credited_projects(visitor: Visitor, chosen: Project | None) -> dict[str, str]:
    """Return the names of the chosen project and of those with their own leaderboard, by path."""
    credited = Exists(Balance.objects.filter(project=OuterRef("pk")))
    rows = visible_projects(visitor).filter(credited).values_list("owner__username", "slug", "name")
    found = [(chosen.owner.username, chosen.slug, chosen.name)] if chosen else []
    found += rows[:_MAX_FILTER_CHOICES]
    return {f"{owner}/{slug}": f"{name} ({owner})" for owner, slug, name in found}
