"""Stored names lose what names may no longer hold. It is here as the last app that has any."""

import re
from contextlib import suppress
from typing import Any

from django.db import IntegrityError, migrations, transaction

_REFUSED = re.compile(
    r"[\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb]"
    r"|^[\s\xad\u034f\u061c\u115f\u1160\u200b-\u200f\u3164\ufe00-\ufe0f\uffa0]+$"
)
_COLUMNS = {
    "accounts.Device": ["name", "kind", "hardware"],
    "accounts.Token": ["name"],
    "datasets.DataFile": ["licence"],
    "experts.Expert": ["subject"],
    "projects.Project": ["name"],
    "runs.Run": ["name"],
    "teams.Team": ["name"],
}


def _plain(text: str) -> str:
    return _REFUSED.sub("\N{REPLACEMENT CHARACTER}", text)


def make_plain(apps: Any, schema_editor: Any) -> None:
    for model, columns in _COLUMNS.items():
        rows = apps.get_model(model).objects
        for column in columns:
            for key, text in list(rows.values_list("pk", column)):
                if _REFUSED.search(text):
                    with suppress(IntegrityError), transaction.atomic():  # Two teams of one name.
                        rows.filter(pk=key).update(**{column: _plain(text)})
    runs = apps.get_model("runs.Run").objects
    for key, recipe in list(runs.values_list("pk", "recipe")):
        for table, name in ((recipe, "name"), (recipe.get("data", {}), "licence")):
            if _REFUSED.search(table.get(name) or ""):
                table[name] = _plain(table[name])
                runs.filter(pk=key).update(recipe=recipe)


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
        ("datasets", "0001_initial"),
        ("experts", "0001_initial"),
        ("projects", "0001_initial"),
        ("runs", "0001_initial"),
        ("teams", "0001_initial"),
    ]

    operations = [migrations.RunPython(make_plain, migrations.RunPython.noop)]
