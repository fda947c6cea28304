from django.urls import path, re_path
from django.urls.converters import UUIDConverter

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import (
    projects,
    safeguards,
)

routes = [
    path("projects/", projects.browse, name="projects"),
    re_path(PROJECT + r"\Z", projects.show, name="project"),
    re_path(PROJECT + r"edit/\Z", projects.edit, name="edit_project"),
    re_path(PROJECT + r"report/\Z", safeguards.report, name="report"),
    re_path(PROJECT + r"safeguards/\Z", safeguards.show, name="safeguards"),
    re_path(PROJECT + r"members/new/\Z", safeguards.invite, name="invite"),
    re_path(
        PROJECT + r"members/(?P<username>[\w.-]{1,40})/remove/\Z",
        safeguards.uninvite,
        name="uninvite",
    ),
    re_path(
        PROJECT + rf"devices/(?P<device_id>{UUIDConverter.regex})/\Z",
        safeguards.name_device,
        name="name_device",
    ),
    re_path(PROJECT + r"probes/new/\Z", safeguards.add_probe, name="add_probe"),
    re_path(
        PROJECT + r"probes/(?P<probe_id>[0-9]{1,18})/remove/\Z",
        safeguards.remove_probe,
        name="remove_probe",
    ),
    path("dashboard/projects/new/", projects.create, name="new_project"),
]
