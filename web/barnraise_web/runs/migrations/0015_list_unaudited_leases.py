"""Each participant of an unfinished run gets the list of its leases since its last audit."""

from django.apps.registry import Apps
from django.db import migrations

_MOST = 15


def list_unaudited(apps: Apps, schema_editor: object) -> None:
    updates, audits = apps.get_model("runs.Update"), apps.get_model("trust.Audit")
    accepted = updates._base_manager.exclude(state__in=["received", "refused"]).order_by("-pk")
    places = apps.get_model("runs.Participant")._base_manager
    for place in places.filter(run__ended_at=None, tokens__gt=0).iterator():
        own = accepted.filter(run=place.run_id, lease__device=place.device_id)
        newest = list(own.values_list("lease", flat=True)[:_MOST])
        theirs = audits._base_manager.filter(update__lease__in=newest).exclude(cause="idle")
        drawn = set(theirs.values_list("update__lease", flat=True))
        first = min(map(newest.index, drawn), default=_MOST)
        places.filter(pk=place.pk).update(unaudited=list(map(str, newest[:first])))


class Migration(migrations.Migration):
    dependencies = [("runs", "0014_engine"), ("trust", "0004_plain_words")]

    operations = [migrations.RunPython(list_unaudited, migrations.RunPython.noop)]
