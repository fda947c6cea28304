"""Keep why a model has no GGUF file, and have stored fine-tunes stop where their turns end."""

from django.apps.registry import Apps
from django.db import migrations, models


def order_stops(apps: Apps, schema_editor: object) -> None:
    """A template is a scientist's program, so a job reads it. Paths' stops are signed, and stay."""
    runs = apps.get_model("runs", "Run").objects.filter(mixture=None, path_count=0)
    for key, plan in runs.exclude(preparation=None).values_list("pk", "plan_data"):
        if plan and plan["kind"] == "chat" and plan["origin"]:
            apps.get_model("infra", "Job").objects.get_or_create(task="stops", subject=str(key))


class Migration(migrations.Migration):
    dependencies = [("runs", "0008_link_experts"), ("infra", "0003_jobs_of_runs")]

    operations = [
        migrations.AddField(
            model_name="preparation",
            name="gguf_refusal",
            field=models.TextField(blank=True, help_text="Why its model has no GGUF file."),
        ),
        migrations.RunPython(order_stops, migrations.RunPython.noop),
    ]
