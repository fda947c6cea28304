from django.apps import AppConfig


class DevicesConfig(AppConfig):
    name = "barnraise_web.devices"

    def ready(self) -> None:
        from barnraise_web.devices import tasks  # noqa: F401
