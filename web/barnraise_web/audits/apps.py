from django.apps import AppConfig


class AuditsConfig(AppConfig):
    name = "barnraise_web.audits"
    label = "trust"  # Tables, migrations and backups carry this label.
