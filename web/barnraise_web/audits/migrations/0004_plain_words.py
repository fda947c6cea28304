"""Errands are called inspections."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("trust", "0003_scores_and_traces"),
    ]

    operations = [
        migrations.RenameModel("Errand", "Inspection"),
        migrations.RenameIndex(
            model_name="inspection",
            new_name="trust_inspe_state_19fddd_idx",
            old_name="trust_erran_state_9f8098_idx",
        ),
        migrations.AlterField(
            model_name="inspection",
            name="audit",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="inspections",
                to="trust.audit",
            ),
        ),
        migrations.AlterField(
            model_name="inspection",
            name="device",
            field=models.ForeignKey(
                blank=True,
                help_text="With no device, the site does it.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="inspections",
                to="accounts.device",
            ),
        ),
        migrations.AlterField(
            model_name="inspection",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="inspections",
                to="runs.run",
            ),
        ),
    ]
