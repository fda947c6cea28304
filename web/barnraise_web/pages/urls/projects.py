from django.urls import path, re_path
from django.urls.converters import UUIDConverter

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import (
    members,
    projects,
    safeguards,
    settings,
)

_MEMBER = PROJECT + r"members/(?P<username>[\w.-]{1,40})/"
_WEBHOOK = PROJECT + r"webhooks/(?P<webhook_id>[0-9]{1,18})/"

routes = [
    path("projects/", projects.browse, name="projects"),
    re_path(PROJECT + r"\Z", projects.show, name="project"),
    re_path(PROJECT + r"edit/\Z", settings.edit, name="edit_project"),
    re_path(PROJECT + r"hub-token/\Z", settings.hub_token, name="hub_token"),
    re_path(PROJECT + r"webhooks/new/\Z", settings.add_webhook, name="add_webhook"),
    re_path(_WEBHOOK + r"\Z", settings.show_webhook, name="webhook"),
    re_path(_WEBHOOK + r"test/\Z", settings.try_webhook, name="try_webhook"),
    re_path(_WEBHOOK + r"remove/\Z", settings.remove_webhook, name="remove_webhook"),
    re_path(PROJECT + r"delete/\Z", settings.delete, name="delete_project"),
    re_path(PROJECT + r"members/\Z", members.show, name="members"),
    re_path(PROJECT + r"mail/\Z", members.set_mail, name="set_mail"),
    re_path(PROJECT + r"members/new/\Z", members.invite, name="invite"),
    re_path(_MEMBER + r"role/\Z", members.set_role, name="set_role"),
    re_path(_MEMBER + r"remove/\Z", members.remove, name="remove_member"),
    re_path(
        PROJECT + r"invitations/(?P<invitation_id>[0-9]{1,18})/withdraw/\Z",
        members.withdraw,
        name="withdraw_invitation",
    ),
    path("invitations/<slug:key>/", members.follow_link, name="invitation"),
    path("dashboard/invitations/<int:invitation_id>/", members.answer, name="answer_invitation"),
    re_path(PROJECT + r"report/\Z", safeguards.report, name="report"),
    re_path(PROJECT + r"safeguards/\Z", safeguards.show, name="safeguards"),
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
