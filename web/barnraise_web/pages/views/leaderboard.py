"""Who has earned the most credit."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from barnraise_web.credit.selectors import leaderboard
from barnraise_web.pages.guards import public
from barnraise_web.pages.query import page_of, text_in
from barnraise_web.pages.selectors.showcase import credited_accounts, credited_projects
from barnraise_web.projects.selectors import get_project

ACCOUNTS_PER_PAGE = 50


@public
def show(request: HttpRequest) -> HttpResponse:
    owner, _, slug = text_in(request, "project").partition("/")
    project = get_project(request.user, owner, slug) if owner else None
    page = page_of(request, range(credited_accounts(project)), ACCOUNTS_PER_PAGE)
    choices = credited_projects(request.user)
    context = {
        "project": project,
        "choices": [project, *choices] if project and project not in choices else choices,
        "page": page,
        "standings": leaderboard(project, (page.number - 1) * ACCOUNTS_PER_PAGE, ACCOUNTS_PER_PAGE),
    }
    return render(request, "pages/leaderboard.html", context)
