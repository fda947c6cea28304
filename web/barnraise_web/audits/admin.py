from django.contrib import admin

from barnraise_web.audits.models import Referee
from barnraise_web.infra.editing import EditingAdmin


@admin.register(Referee)
class RefereeAdmin(EditingAdmin[Referee]):
    list_select_related = ["device", "project"]
    list_display = ["device", "project"]
    autocomplete_fields = ["device", "project"]
