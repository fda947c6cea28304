"""Link each stored fine-tune of a tree's base to that checkpoint, which only its plan named."""

from django.apps.registry import Apps
from django.db import migrations


def link_experts(apps: Apps, schema_editor: object) -> None:
    versions = apps.get_model("runs", "Version").objects.order_by("number")
    runs = apps.get_model("runs", "Run").objects.filter(
        forked_from=None, blended_from=None, mixture=None
    )
    for key, origin in runs.values_list("pk", "plan_data__origin"):
        kind, _, tree = (origin or {}).get("name", "").partition(":")
        if kind == "tree" and tree.isdecimal():
            base = versions.filter(run=int(tree), weights_hash=origin["weights"]["hash"]).first()
            runs.filter(pk=key).update(pretrained_from=base)


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_lineage")]

    operations = [migrations.RunPython(link_experts, migrations.RunPython.noop)]
