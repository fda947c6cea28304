from django.urls import re_path

from barnraise_web.pages.urls.prefixes import PROJECT
from barnraise_web.pages.views import files, uploads

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FILE = PROJECT + r"files/(?P<file_id>[0-9]{1,18})/"
_UPLOAD = PROJECT + rf"uploads/(?P<upload_id>{_UUID})/"
_IMPORT = PROJECT + rf"imports/(?P<import_id>{_UUID})/"

routes = [
    re_path(PROJECT + r"upload/\Z", files.upload, name="upload"),
    re_path(PROJECT + r"uploads/\Z", uploads.begin, name="begin_upload"),
    re_path(_UPLOAD + r"\Z", uploads.piece, name="piece"),
    re_path(_UPLOAD + r"discard/\Z", uploads.discard, name="discard_upload"),
    re_path(PROJECT + r"imports/\Z", files.begin_import, name="begin_import"),
    re_path(_IMPORT + r"dismiss/\Z", files.dismiss_import, name="dismiss_import"),
    re_path(_FILE + r"\Z", files.show, name="file"),
    re_path(_FILE + r"delete/\Z", files.delete_file, name="delete_file"),
]
