from django.urls import path

from barnraise_web.ops.monitoring import views

app_name = "monitoring"
urlpatterns = [
    path("healthz", views.health),
    path("readyz", views.readiness),
    path("metrics", views.metrics),
    path("operator/health/", views.page, name="page"),
]
