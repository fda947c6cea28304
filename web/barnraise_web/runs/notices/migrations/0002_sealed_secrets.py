from typing import Any

from django.db import migrations, models

from barnraise_web.infra.sealing import seal


def seal_secrets(apps: Any, schema_editor: Any) -> None:
    for webhook in apps.get_model("notices", "Webhook").objects.all():
        webhook.sealed_secret = seal(webhook.sealed_secret, "webhook secrets")
        webhook.save(update_fields=["sealed_secret"])


class Migration(migrations.Migration):
    dependencies = [("notices", "0001_initial")]

    operations = [
        migrations.RenameField("webhook", "secret", "sealed_secret"),
        migrations.AlterField("webhook", "sealed_secret", models.TextField(editable=False)),
        migrations.RunPython(seal_secrets, migrations.RunPython.noop),
    ]
