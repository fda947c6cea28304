"""These views let volunteers browse, create, join and manage teams."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.resources import Ranked
from barnraise_web.accounts.teams import enrolling, selectors, services
from barnraise_web.credit.boards import Board
from barnraise_web.credit.rankings import rows_of
from barnraise_web.pages.confirming import ask_first
from barnraise_web.pages.forms.credit import EnrolmentForm, TeamForm, TeammateForm
from barnraise_web.pages.guards import SignedInRequest, public, signed_in
from barnraise_web.pages.query import MAX_QUERY_LENGTH, page_of, text_in
from barnraise_web.pages.selectors.earnings import earnings_of
from barnraise_web.pages.views.tokens import reveal

_TEAMS_PER_PAGE = 24
_PEOPLE_PER_PAGE = 50
_TOP_CONTRIBUTORS = 10


@public
def browse(request: HttpRequest) -> HttpResponse:
    search = text_in(request, "q")
    context = {
        "page": page_of(request, selectors.largest_teams(search), _TEAMS_PER_PAGE),
        "search": search,
        "max_length": MAX_QUERY_LENGTH,
        "own_team": selectors.team_of(request.user.pk),
    }
    return render(request, "pages/team/list.html", context)


@public
def show(request: HttpRequest, team_slug: str) -> HttpResponse:
    team = selectors.get_team(team_slug)
    names = team.teammates.order_by("pk").values_list("account__shown_as", flat=True)
    context = {
        "team": team,
        "own_team": selectors.team_of(request.user.pk),
        "is_founder": request.user.is_authenticated and request.user.pk == team.founder_id,
        "page": page_of(request, names, _PEOPLE_PER_PAGE),
        "machines": selectors.machines_of(team).count(),
        "standings": rows_of(Board(team_id=team.pk), 0, _TOP_CONTRIBUTORS),
    }
    context |= earnings_of(request, Ranked.TEAMS, team.pk)
    return render(request, "pages/team/page.html", context)


@signed_in("GET", "POST")
def found(request: SignedInRequest) -> HttpResponse:
    form = TeamForm(request)
    if form.is_valid():
        with form.showing_refusal():
            return redirect(services.found(request.user, **form.cleaned_data))
    context = {"form": form, "own_team": selectors.team_of(request.user.pk)}
    return render(request, "pages/team/new.html", context, status=form.status)


@signed_in("POST")
def join(request: SignedInRequest, team_slug: str) -> HttpResponse:
    services.join(request.user, team := selectors.get_team(team_slug))
    messages.success(request, f"What you earn from now on counts for {team.name}.")
    return redirect(team)


@signed_in("GET", "POST")
def leave(request: SignedInRequest, team_slug: str) -> HttpResponse:
    user, team = request.user, selectors.get_team(team_slug)
    selectors.require_teammate(user, team)
    if request.method != "POST":
        context = {"team": team, "machines": selectors.machines_of(team).filter(owner=user).count()}
        return render(request, "pages/team/leave.html", context)
    services.leave(user, team, with_machines="machines_stay" not in request.POST)
    messages.success(request, f"You have left {team.name}.")
    return redirect(team)


@signed_in("GET", "POST")
def manage(request: SignedInRequest, team_slug: str) -> HttpResponse:
    selectors.require_founder(request.user, team := selectors.get_team(team_slug))
    now = {"name": team.name, "description": team.description, "is_open": team.open}
    form = TeamForm(request, initial=now)
    if form.is_valid():
        with form.showing_refusal():
            services.change(request.user, team, **form.outcome())
            messages.success(request, "Saved.")
            return redirect(team)
    others = selectors.roster_of(team).exclude(pk=request.user.pk)
    context = {"team": team, "form": form, "page": page_of(request, others, _PEOPLE_PER_PAGE)}
    return render(request, "pages/team/manage.html", context, status=form.status)


@signed_in("GET", "POST")
def remove(request: SignedInRequest, team_slug: str) -> HttpResponse:
    selectors.require_founder(request.user, team := selectors.get_team(team_slug))
    name = _chosen_name(request)
    if request.method != "POST":
        consequence = "Their machines leave too. The team keeps the credit that they earned for it."
        back = reverse("pages:manage_team", args=[team.slug])
        return ask_first(request, f"Remove {name}?", consequence, "Remove them", back, name=name)
    services.remove(request.user, team, name)
    messages.success(request, f"Removed {name}.")
    return redirect("pages:manage_team", team.slug)


@signed_in("GET", "POST")
def hand_over(request: SignedInRequest, team_slug: str) -> HttpResponse:
    selectors.require_founder(request.user, team := selectors.get_team(team_slug))
    name = _chosen_name(request)
    if request.method != "POST":
        consequence = "A team has one founder, so you can no longer manage it, or take this back."
        back = reverse("pages:manage_team", args=[team.slug])
        question = f"Make {name} the founder?"
        return ask_first(request, question, consequence, "Hand the team over", back, name=name)
    services.hand_over(request.user, team, name)
    messages.success(request, f"{name} is now the founder.")
    return redirect(team)


@signed_in("GET", "POST")
def enrol(request: SignedInRequest, team_slug: str) -> HttpResponse:
    selectors.require_teammate(request.user, team := selectors.get_team(team_slug))
    form = EnrolmentForm(request)
    if form.is_valid():
        with form.showing_refusal():
            return reveal(request, enrolling.create_token(request.user, team, **form.cleaned_data))
    context = {"team": team, "form": form}
    return render(request, "pages/team/enrol.html", context, status=form.status)


def _chosen_name(request: HttpRequest) -> str:
    if request.method != "POST" and (asked := text_in(request, "name")):
        return asked
    if not (form := TeammateForm(request)).is_valid():
        raise RefusedError(Code.INVALID, "Choose someone from the team's list.")
    name: str = form.cleaned_data["name"]
    return name
