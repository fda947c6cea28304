from allauth.account.decorators import secure_admin_login
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.views.decorators.http import require_safe
from django.views.generic import RedirectView

from barnraise_web.accounts import oidc
from barnraise_web.infra.signing import public_pem

# The admin's own sign-in form has no rate limit, and asks for no second factor.
admin.site.login = secure_admin_login(  # type: ignore[method-assign]
    RedirectView.as_view(pattern_name="admin:index")
)
admin.site.site_header = admin.site.site_title = "Barnraise administration"


@require_safe
def public_key(request: HttpRequest) -> HttpResponse:
    return HttpResponse(public_pem(), "text/plain")


handler500 = "barnraise_web.infra.overload.server_error"
urlpatterns = [
    path("", include("barnraise_web.ops.monitoring.urls")),
    path("signing-key.pem", public_key, name="public_key"),
    path("", include("barnraise_web.api.hub.urls")),
    path("api/v1/", include("barnraise_web.api.urls")),
    path("v1/", include("barnraise_web.api.completions.urls")),
    path("accounts/oidc/<provider_id>/login/", oidc.login, name="openid_connect_login"),
    path("accounts/", include("allauth.urls")),
    path("admin/", admin.site.urls),
    path("", include("barnraise_web.ops.installer.urls")),
    path("", include("barnraise_web.pages.urls")),
]
