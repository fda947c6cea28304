"""Entries are folded into the scores in batches. Those that are stored are in them already."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("credit", "0003_plain_words"),
    ]

    operations = [
        migrations.AddField(
            model_name="ledgerentry",
            name="folded",
            field=models.BooleanField(db_default=True, default=False, help_text="Into the scores."),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(
                condition=models.Q(("folded", False)), fields=["id"], name="unfolded"
            ),
        ),
    ]
