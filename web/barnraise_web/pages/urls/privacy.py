from django.urls import path

from barnraise_web.pages.views import privacy

routes = [
    path("dashboard/privacy/", privacy.show, name="privacy"),
    path("dashboard/privacy/name/", privacy.hide_name, name="hide_name"),
    path("dashboard/privacy/export/", privacy.export, name="export_account"),
    path("dashboard/privacy/delete/", privacy.delete, name="delete_account"),
]
