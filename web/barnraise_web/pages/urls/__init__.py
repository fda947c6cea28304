"""This package routes the address of each page to its view, with a module for each area."""

from barnraise_web.pages.urls import (
    accounts,
    credit,
    files,
    metrics,
    oversight,
    privacy,
    projects,
    runs,
    trees,
)

app_name = "pages"
_AREAS = (accounts, credit, files, metrics, oversight, privacy, projects, runs, trees)
urlpatterns = [route for area in _AREAS for route in area.routes]
