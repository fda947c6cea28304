"""Link stored entries to their reports, and name the inviter where an entry named the invited."""

import re

from django.apps.registry import Apps
from django.db import migrations


def link_reports(apps: Apps, schema_editor: object) -> None:
    entries = apps.get_model("projects", "Action").objects.filter(operators_only=True)
    for key in apps.get_model("projects", "Report").objects.values_list("pk", flat=True):
        texts = [f"Received report {key}.", f"Closed report {key}."]
        entries.filter(text__in=texts).update(report=key)


def name_inviters(apps: Apps, schema_editor: object) -> None:
    entries = apps.get_model("projects", "Action").objects
    for entry in list(entries.filter(text__startswith="Joined as ")):
        if match := re.fullmatch(r"Joined as (\w+), by the invitation of (.+)\.", entry.text):
            role, invited = match.groups()
            earlier = entries.filter(project=entry.project_id, pk__lt=entry.pk).order_by("pk")
            inviting = earlier.filter(text=f"Invited {invited} as {role}.")
            inviter = inviting.values_list("actor__username", flat=True).last()
            sent = f", sent to {invited}" if "@" in invited else ""
            how = f"by the invitation of {inviter or 'a deleted account'}{sent}"
            entries.filter(pk=entry.pk).update(text=f"Joined as {role}, {how}.")


class Migration(migrations.Migration):
    dependencies = [("projects", "0003_reports_in_the_log")]

    operations = [
        migrations.RunPython(link_reports, migrations.RunPython.noop),
        migrations.RunPython(name_inviters, migrations.RunPython.noop),
    ]
