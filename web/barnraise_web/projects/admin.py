from django.contrib import admin
from django.db.models import QuerySet
from django.forms import ModelForm
from django.http import HttpRequest

from barnraise_web.infra.editing import EditingAdmin
from barnraise_web.projects.models import Project
from barnraise_web.projects.oversight import decide_on


@admin.register(Project)
class ProjectAdmin(EditingAdmin[Project]):
    list_display = ["name", "owner", "status", "private", "created_at"]
    list_filter = ["status"]
    list_select_related = ["owner"]
    search_fields = ["name", "owner__username"]
    autocomplete_fields = ["owner"]
    readonly_fields = ["private", "created_at"]
    actions = ["approve", "reject"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Project]:
        return super().get_queryset(request).filter(deleted_at=None)

    def has_delete_permission(self, request: HttpRequest, obj: Project | None = None) -> bool:
        """Forbid deleting a project here, which would leave its blobs, and credit held for ever."""
        return False

    def save_model(
        self, request: HttpRequest, obj: Project, form: "ModelForm[Project]", change: bool
    ) -> None:
        if change and "status" in form.changed_data:
            note = obj.status_note if "status_note" in form.changed_data else ""
            decide_on(request.user, Project.objects.get(pk=obj.pk), obj.status, note)
            obj.status_note = note
        super().save_model(request, obj, form, change)

    @admin.action(description="Approve the selected projects", permissions=["change"])
    def approve(self, request: HttpRequest, projects: QuerySet[Project]) -> None:
        self.message_user(request, f"Approved {_mark(request, projects, Project.Status.APPROVED)}.")

    @admin.action(description="Reject the selected projects", permissions=["change"])
    def reject(self, request: HttpRequest, projects: QuerySet[Project]) -> None:
        self.message_user(request, f"Rejected {_mark(request, projects, Project.Status.REJECTED)}.")


def _mark(request: HttpRequest, projects: QuerySet[Project], status: Project.Status) -> int:
    for project in projects:
        decide_on(request.user, project, status)
    return len(projects)
