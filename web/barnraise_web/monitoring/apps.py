from django.apps import AppConfig

from barnraise_web.monitoring.logs import log_uncaught_errors


class MonitoringConfig(AppConfig):
    name = "barnraise_web.monitoring"

    def ready(self) -> None:
        from barnraise_web.monitoring import pulses  # noqa: F401

        log_uncaught_errors()
