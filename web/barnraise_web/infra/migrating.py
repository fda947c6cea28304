"""This module has the site's own operation for migrations."""

from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ProjectState


class DropHelpTexts(Operation):
    """This operation takes the help texts off some models' fields, and changes no table.

    A field that no form shows is described by a comment, which can change without a migration.
    """

    def __init__(self, *models: str) -> None:
        self.models = models

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        for model in self.models:
            fields = state.models[app_label, model.lower()].fields
            for name, field in fields.items():
                fields[name] = field.clone()  # Earlier states share the old one.
                fields[name].help_text = ""

    def database_forwards(self, *_: object, **__: object) -> None:
        pass

    database_backwards = database_forwards
