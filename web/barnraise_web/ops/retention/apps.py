from django.apps import AppConfig


class RetentionConfig(AppConfig):
    name = "barnraise_web.ops.retention"
    label = "keeping"  # Tables, migrations and backups carry this label.
    verbose_name = "Retention and caps"

    def ready(self) -> None:
        from barnraise_web.ops.retention import tasks  # noqa: F401
