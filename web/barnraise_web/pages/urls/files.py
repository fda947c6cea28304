from django.urls import re_path

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import (
    files,
)

routes = [
    re_path(PROJECT + r"upload/\Z", files.upload, name="upload"),
    re_path(
        PROJECT + r"files/(?P<file_id>[0-9]{1,18})/delete/\Z",
        files.delete_file,
        name="delete_file",
    ),
]
