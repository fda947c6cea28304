from django.apps import AppConfig

from barnraise_web.ops.monitoring.logs import log_uncaught_errors


class MonitoringConfig(AppConfig):
    name = "barnraise_web.ops.monitoring"

    def ready(self) -> None:
        from barnraise_web.ops.monitoring import pulses  # noqa: F401

        log_uncaught_errors()
