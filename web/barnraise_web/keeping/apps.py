from django.apps import AppConfig


class KeepingConfig(AppConfig):
    name = "barnraise_web.keeping"

    def ready(self) -> None:
        from barnraise_web.keeping import tasks  # noqa: F401
