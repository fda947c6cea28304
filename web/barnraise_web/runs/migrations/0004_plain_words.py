"""Wholes are called mixtures, and crews are called pipelines."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_paths"),
    ]

    operations = [
        migrations.RemoveConstraint("run", "each_path_once"),
        migrations.RemoveConstraint("module", "each_module_once"),
        migrations.RenameField("run", "whole", "mixture"),
        migrations.RenameField("module", "whole", "mixture"),
        migrations.RenameField("routing", "whole", "mixture"),
        migrations.RenameField("lease", "crew_data", "pipeline_data"),
        migrations.RenameField("placement", "crew", "pipeline"),
        migrations.AlterField(
            model_name="hand",
            name="number",
            field=models.PositiveIntegerField(help_text="In the pipeline."),
        ),
        migrations.AlterField(
            model_name="participant",
            name="stage",
            field=models.CharField(
                choices=[
                    ("catching_up", "Catching Up"),
                    ("ready", "Ready"),
                    ("pipeline", "Pipeline"),
                    ("left", "Left"),
                ],
                default="catching_up",
                max_length=12,
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="path",
            field=models.PositiveIntegerField(default=0, help_text="Its number in that mixture."),
        ),
        migrations.AlterField(
            model_name="run",
            name="path_count",
            field=models.PositiveIntegerField(default=0, help_text="Only a mixture has paths."),
        ),
        migrations.AlterField(
            model_name="run",
            name="comparison_data",
            field=models.JSONField(
                blank=True, help_text="How a merged model compares with its parts.", null=True
            ),
        ),
        migrations.AddConstraint(
            model_name="module",
            constraint=models.UniqueConstraint(
                fields=("mixture", "level", "number"), name="each_module_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(fields=("mixture", "path"), name="each_path_once"),
        ),
    ]
