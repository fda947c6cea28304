from allauth.mfa.admin import Authenticator
from allauth.socialaccount.admin import SocialApp, SocialToken
from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.db.models import QuerySet
from django.http import HttpRequest

from barnraise_web.accounts import joining, services, two_factor
from barnraise_web.accounts.models import Device, SignupLink, User
from barnraise_web.infra.editing import EditingAdmin
from barnraise_web.infra.links import absolute_url

admin.site.unregister(Authenticator)  # Its form would let staff copy or plant a secret.
admin.site.unregister([SocialApp, SocialToken])  # The environment alone names the provider.


@admin.register(User)
class AccountAdmin(EditingAdmin[User], UserAdmin[User]):
    fieldsets = [*(UserAdmin.fieldsets or ()), ("Barnraise", {"fields": ["alias", "storage_mb"]})]
    list_display = ["username", "alias", "email", "is_active", "is_staff"]
    search_fields = ["username", "alias", "email"]
    list_filter = [*UserAdmin.list_filter, "guest"]
    actions = ["turn_off_two_factor"]

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        """Return the fields that cannot be edited, which for a guest include its name and rights.

        A guest's label is no valid username, so the form could not be saved with it. And whoever
        signs up in the guest's browser would get any rights that the guest was given.
        """
        if obj and obj.guest:
            return ["alias", "username", "is_staff", "is_superuser", "groups", "user_permissions"]
        return ["alias"]

    @admin.action(description="Turn off two-factor sign-in", permissions=["change"])
    def turn_off_two_factor(self, request: HttpRequest, accounts: QuerySet[User]) -> None:
        changed = [account for account in accounts if two_factor.turn_off(account)]
        for account in changed:
            self.log_change(request, account, "Turned off two-factor sign-in.")
        self.message_user(request, f"Turned it off for {len(changed)}.")


@admin.register(SignupLink)
class SignupLinkAdmin(admin.ModelAdmin[SignupLink]):
    """Adding a sign-up link here invites its address, and deleting one withdraws the link."""

    list_display = ["email", "by_operator", "expires_at"]
    search_fields = ["email"]
    fields = ["email"]

    def has_change_permission(self, request: HttpRequest, obj: SignupLink | None = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: SignupLink, form: object, change: bool) -> None:
        row, link = joining.invite(obj.email, absolute_url(request))
        obj.pk = row.pk
        self.message_user(request, f"The link, which cannot be shown again: {link}")


@admin.register(Device)
class DeviceAdmin(EditingAdmin[Device]):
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
            self.log_change(request, device, "Revoked it.")
        self.message_user(request, f"Revoked {len(devices)}.")
