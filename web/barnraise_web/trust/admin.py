from django.contrib import admin

from barnraise_web.infra.editing import EditingAdmin
from barnraise_web.trust.models import Referee


@admin.register(Referee)
class RefereeAdmin(EditingAdmin[Referee]):
    list_select_related = ["device", "project"]
    list_display = ["device", "project"]
    autocomplete_fields = ["device", "project"]
