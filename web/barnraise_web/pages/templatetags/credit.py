"""These filters and tags show sums of credit, and link a leaderboard's rows to their pages."""

from typing import Any

from django import template
from django.urls import reverse
from django.utils.html import format_html

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.resources import Ranked
from barnraise.protocol.wording import short_count
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams.selectors import team_of
from barnraise_web.credit.rankings import Row
from barnraise_web.credit.selectors import wealth_of, why_uncounted
from barnraise_web.credit.spending import in_credit
from barnraise_web.runs.models import Run

register = template.Library()

register.filter("exact_credit", in_credit)


@register.filter
def short_credit(millicredits: int) -> str:
    short = short_count(millicredits / MILLICREDITS)
    return format_html('<span title="{}">{}</span>', in_credit(millicredits), short)


@register.filter
def address_among(row: Row, ranked: str) -> str:
    if ranked == Ranked.PROJECTS:
        return reverse("pages:project", args=row.handle.split("/"))
    return reverse("pages:team" if ranked == Ranked.TEAMS else "pages:profile", args=[row.handle])


@register.inclusion_tag("pages/credit/caveat.html")
def credit_caveat(run: Run) -> dict[str, Any]:
    """Show a notice if the run's credit does not count across the site, or is private.

    The notice belongs wherever a volunteer can choose the run, or sees that they help it.
    """
    is_open = run.plan_data and not run.ended_at
    return {"reason": is_open and why_uncounted(run), "private": is_open and run.project.private}


@register.inclusion_tag("pages/credit/summary.html")
def own_credit(user: User) -> dict[str, Any]:
    return {"name": user.shown_as, "wealth": wealth_of(user.pk), "team": team_of(user.pk)}
