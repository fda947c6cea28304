"""Runs get an epoch, and participants a list of their unaudited leases."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0013_plain_values"),
    ]

    operations = [
        migrations.AddField(
            model_name="participant",
            name="unaudited",
            field=models.JSONField(
                blank=True,
                default=list,
                help_text="These are its leases since the last that was drawn for an audit, newest first.",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="epoch",
            field=models.PositiveBigIntegerField(
                default=0,
                help_text="It rises whenever the run is locked, which fences its owner's engine.",
            ),
        ),
        migrations.AddIndex(
            model_name="update",
            index=models.Index(
                condition=models.Q(("state", "received")), fields=["received_at"], name="unscreened"
            ),
        ),
    ]
