from django.apps import AppConfig


class DatasetsConfig(AppConfig):
    name = "barnraise_web.datasets"

    def ready(self) -> None:
        from barnraise_web.datasets import tasks  # noqa: F401
