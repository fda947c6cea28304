"""Stored stages and waiting jobs take the words that the code now uses."""

from functools import partial

from django.apps.registry import Apps
from django.db import migrations

_VALUES = [
    ("runs.Participant", "stage", "crew", "pipeline"),
    ("infra.Job", "task", "errands", "inspections"),
]


def rename(apps: Apps, schema_editor: object, back: bool = False) -> None:
    for model, field, *names in _VALUES:
        old, new = names[::-1] if back else names
        apps.get_model(model)._base_manager.filter(**{field: old}).update(**{field: new})


class Migration(migrations.Migration):
    dependencies = [("infra", "0003_jobs_of_runs"), ("runs", "0012_activity")]

    operations = [migrations.RunPython(rename, partial(rename, back=True))]
