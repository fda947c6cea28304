"""These views show a volunteer's public page and badge.

Both count only the credit that the site's leaderboard counts.
"""

from django.contrib.auth.models import AnonymousUser
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.cache import cache_control

from barnraise.coordination.credit import MILLICREDITS
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import Ranked
from barnraise.protocol.wording import short_count
from barnraise_web.accounts.models import User
from barnraise_web.accounts.teams.selectors import team_of
from barnraise_web.credit.boards import Board
from barnraise_web.credit.rankings import row_of
from barnraise_web.credit.selectors import wealth_of
from barnraise_web.infra.links import absolute_url
from barnraise_web.pages.guards import public
from barnraise_web.pages.selectors.earnings import earnings_of
from barnraise_web.projects.selectors import visible_projects

_PROJECTS_SHOWN = 10
_BADGE_SECONDS = 600
_LETTER_PIXELS = 6.4
_MARGIN_PIXELS = 7


@public
def show(request: HttpRequest, shown_as: str) -> HttpResponse:
    person = _get_person(shown_as)
    context = {
        "name": person.shown_as,
        "is_own": (is_own := person.pk == request.user.pk),
        "wealth": wealth_of(person.pk) if is_own else None,
        "team": team_of(person.pk),
        "helped": _projects_helped(person),
        "page_url": absolute_url(request, reverse("pages:profile", args=[shown_as])),
    }
    context |= earnings_of(request, Ranked.PEOPLE, person.pk)
    return render(request, "pages/credit/profile.html", context)


@public
@cache_control(max_age=_BADGE_SECONDS)
def badge(request: HttpRequest, shown_as: str) -> HttpResponse:
    row = row_of(Board(), [_get_person(shown_as).pk])
    label = f"{shown_as} on Barnraise"
    figure = f"{short_count(row.credit)} credit · #{row.rank:,}" if row else "no credit yet"
    # Each text is stretched to its length, since the reader's font is not known.
    left, right = (round(_LETTER_PIXELS * len(text)) for text in (label, figure))
    context = {
        "label": label,
        "figure": figure,
        "margin": _MARGIN_PIXELS,
        "label_pixels": left,
        "figure_pixels": right,
        "seam": left + 2 * _MARGIN_PIXELS,
        "width": left + right + 4 * _MARGIN_PIXELS,
    }
    return render(request, "pages/credit/badge.svg", context, "image/svg+xml; charset=utf-8")


def _get_person(shown_as: str) -> User:
    """Return the person who goes by this name. A hidden name is refused as an unknown one is."""
    if person := User.objects.filter(shown_as=shown_as).first():
        return person
    raise RefusedError(Code.NOT_FOUND, "No volunteer goes by that name. Search the leaderboard.")


def _projects_helped(person: User) -> list[tuple[object, float]]:
    shown = visible_projects(AnonymousUser())
    balances = person.balances.filter(site_wide=True, private=False, project__in=shown)
    sums = balances.values_list("project").annotate(sum=Sum("millicredits")).filter(sum__gt=0)
    most = dict(sums.order_by("-sum")[:_PROJECTS_SHOWN])
    projects = shown.in_bulk(most)
    return [(projects[key], most[key] / MILLICREDITS) for key in most if key in projects]
