"""Lodgers are called cached experts."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("serving", "0006_free_answers"),
    ]

    operations = [
        migrations.RemoveConstraint("lodger", "one_lodger_each"),
        migrations.RenameModel("Lodger", "CachedExpert"),
        migrations.AlterField(
            model_name="cachedexpert",
            name="host",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="cached_experts",
                to="runs.placement",
            ),
        ),
        migrations.AddConstraint(
            model_name="cachedexpert",
            constraint=models.UniqueConstraint(
                fields=("host", "run"), name="one_cached_expert_each"
            ),
        ),
    ]
