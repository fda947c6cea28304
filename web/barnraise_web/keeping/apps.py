from django.apps import AppConfig


class KeepingConfig(AppConfig):
    name = "barnraise_web.keeping"

    def ready(self) -> None:
        from barnraise_web.keeping import stored, tasks  # noqa: F401
        from barnraise_web.projects import quotas

        quotas.site_bytes = stored.site_bytes
