from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.db.models import QuerySet
from django.http import HttpRequest

from barnraise_web.accounts import services
from barnraise_web.accounts.models import Device, User


@admin.register(User)
class AccountAdmin(UserAdmin[User]):
    fieldsets = [*(UserAdmin.fieldsets or ()), ("Storage", {"fields": ["storage_mb"]})]


@admin.register(Device)
class DeviceAdmin(admin.ModelAdmin[Device]):
    list_display = ["name", "owner", "hardware", "present_until", "revoked_at"]
    list_filter = ["kind", ("revoked_at", admin.EmptyFieldListFilter)]
    list_select_related = ["owner"]
    search_fields = ["name", "owner__username"]
    readonly_fields = ["owner", "kind", "hardware", "created_at", "present_until", "revoked_at"]
    actions = ["revoke"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    @admin.action(description="Revoke the selected devices", permissions=["change"])
    def revoke(self, request: HttpRequest, devices: QuerySet[Device]) -> None:
        for device in devices:
            services.revoke_device(device)
        self.message_user(request, f"Revoked {len(devices)}.")
