import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_turns_and_losses"),
    ]

    operations = [
        migrations.AddField(
            model_name="heal",
            name="repeats",
            field=models.ForeignKey(
                blank=True,
                help_text="The first removal of this work, which has since come back.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="repetitions",
                to="runs.heal",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="lost_tainted_base",
            field=models.BooleanField(
                default=False, help_text="That base was tainted when it was deleted."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="pretrained_from",
            field=models.ForeignKey(
                blank=True,
                help_text="Its base, if this site trained that. Forks and paths leave it to their parents.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="fine_tunes",
                to="runs.version",
            ),
        ),
        migrations.AddField(
            model_name="version",
            name="exported_hash",
            field=models.CharField(
                blank=True,
                help_text="Of the whole model's tensors. It outlasts the files.",
                max_length=64,
            ),
        ),
    ]
