from django.apps import AppConfig
from django.db.models import CharField, TextField

from barnraise_web.infra.searching import AnyCaseContains, AnyCaseExact


class InfraConfig(AppConfig):
    name = "barnraise_web.infra"

    def ready(self) -> None:
        for field in (CharField, TextField):
            field.register_lookup(AnyCaseContains)
            field.register_lookup(AnyCaseExact)
