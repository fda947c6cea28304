"""The site stores only settings that were changed, and the default for `peers` was `direct`."""

from typing import Any

from django.db import migrations


def keep_direct_links(apps: Any, schema_editor: Any) -> None:
    agents = apps.get_model("devices", "Agent").objects
    links = apps.get_model("accounts", "Device").objects.filter(link=None, browser="")
    used = links.filter(agent__isnull=False) | links.filter(siblings__agent__isnull=False)
    for device_id in set(used.values_list("pk", flat=True)):
        agent, _ = agents.get_or_create(device_id=device_id)
        agents.filter(pk=device_id).update(settings={"peers": "direct"} | agent.settings)


class Migration(migrations.Migration):
    dependencies = [("devices", "0001_initial"), ("accounts", "0002_stages")]

    operations = [migrations.RunPython(keep_direct_links, migrations.RunPython.noop)]
