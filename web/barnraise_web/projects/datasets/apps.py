from django.apps import AppConfig


class DatasetsConfig(AppConfig):
    name = "barnraise_web.projects.datasets"

    def ready(self) -> None:
        from barnraise_web.projects.datasets import tasks  # noqa: F401
