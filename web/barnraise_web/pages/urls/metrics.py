from django.urls import path, re_path

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import metrics

routes = [
    path("runs/<int:run_id>/metrics/", metrics.download, name="metrics"),
    re_path(PROJECT + r"compare/\Z", metrics.compare, name="compare"),
]
