from typing import Any

from django.db import migrations, models

from barnraise_web.infra.sealing import seal


def seal_tokens(apps: Any, schema_editor: Any) -> None:
    for project in apps.get_model("projects", "Project").objects.exclude(sealed_hub_token=""):
        project.sealed_hub_token = seal(project.sealed_hub_token, "hub tokens")
        project.save(update_fields=["sealed_hub_token"])


class Migration(migrations.Migration):
    dependencies = [("projects", "0001_initial")]

    operations = [
        migrations.RenameField("project", "hub_token", "sealed_hub_token"),
        migrations.AlterField(
            "project", "sealed_hub_token", models.TextField(blank=True, editable=False)
        ),
        migrations.RunPython(seal_tokens, migrations.RunPython.noop),
    ]
