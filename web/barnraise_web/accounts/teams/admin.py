from django.contrib import admin
from django.http import HttpRequest

from barnraise_web.accounts.teams.models import Team
from barnraise_web.infra.editing import EditingAdmin


@admin.register(Team)
class TeamAdmin(EditingAdmin[Team]):
    list_display = ["name", "slug", "founder", "open", "created_at"]
    list_select_related = ["founder"]
    search_fields = ["name", "slug"]
    raw_id_fields = ["founder"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Team | None = None) -> bool:
        """Forbid deleting a team, since credit names it. An operator can rename it and close it."""
        return False
