"""This module dumps and loads tables as lines of JSON.

The lines mean the same on SQLite and on PostgreSQL.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from django.apps.registry import Apps
from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, models, transaction

from barnraise.protocol.errors import BarnraiseError
from barnraise_web.ops.backups.folder import Table, read_lines, write_lines

_BATCH = 1_000
_LEFT_EMPTY = {"runs_hold", "keeping_stock", "keeping_stray", "django_session"}
"""The rows of these tables are not backed up.

Three describe storage that a restore replaces, and a session's key would sign in whoever read it.
"""

Model = type[models.Model]


def tables_of(registry: Apps) -> dict[str, Model]:
    found = registry.get_models(include_auto_created=True)
    return {m._meta.db_table: m for m in found if m._meta.managed and not m._meta.proxy}


@contextmanager
def snapshot() -> Iterator[None]:
    """Let all queries in the block see the database at one moment, without making writers wait."""
    if connection.vendor == "sqlite":  # Here `atomic` would take the one lock for writing.
        _ask("BEGIN DEFERRED")
        try:
            yield
        finally:
            _ask("ROLLBACK")
    else:
        with transaction.atomic():
            _ask("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield


def dump(model: Model, path: Path) -> Table:
    fields = _fields(model)
    rows = model._base_manager.order_by().values_list(*(f.attname for f in fields.values()))
    is_wanted = model._meta.db_table not in _LEFT_EMPTY
    count = write_lines(path, rows.iterator(_BATCH) if is_wanted else ())
    return Table(columns=list(fields), rows=count, last_id=last_id(model))


def load(model: Model, table: Table, path: Path) -> None:
    """Replace a table's rows with those in the file.

    The caller must be in a transaction, since rows refer to tables that are loaded later.
    """
    name, known, quote = model._meta.db_table, _fields(model), connection.ops.quote_name
    if set(table.columns) != set(known):
        odd = ", ".join(sorted(set(table.columns) ^ set(known)))
        raise BarnraiseError(f"The backup's table {name} does not fit its migrations, in {odd}.")
    fields = [known[column] for column in table.columns]
    columns, places = ", ".join(map(quote, table.columns)), ", ".join(["%s"] * len(fields))
    rows = (list(map(_for_database, fields, row)) for row in read_lines(path))
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {quote(name)}")
            while batch := list(islice(rows, _BATCH)):
                cursor.executemany(
                    f"INSERT INTO {quote(name)} ({columns}) VALUES ({places})", batch
                )
    except (DatabaseError, ValidationError) as error:
        raise BarnraiseError(f"The database did not take a row of {name}: {error}") from None
    if table.last_id:
        _set_last_id(model, table.last_id)


def _fields(model: Model) -> dict[str, Any]:
    return {str(f.column): f for f in model._meta.local_concrete_fields if not f.generated}


def _for_database(field: Any, value: object) -> Any:
    if isinstance(field, models.BinaryField) and isinstance(value, str):
        value = ast.literal_eval(value)  # Django would take the text for base64.
    return None if value is None else field.get_db_prep_save(field.to_python(value), connection)


def last_id(model: Model) -> int:
    """Return the last id that the table ever gave out, or 0.

    The highest id among its rows would not do: a new run must not get the number and store of a
    deleted one.
    """
    if not (field := model._meta.auto_field):
        return 0
    if connection.vendor == "sqlite":
        found = _ask("SELECT seq FROM sqlite_sequence WHERE name = %s", [model._meta.db_table])
    else:
        sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s)::regclass)"
        found = _ask(sql, [model._meta.db_table, field.column])
    highest = model._base_manager.aggregate(last=models.Max("pk", default=0))["last"]
    return int(max(found or 0, highest))


def _set_last_id(model: Model, last: int) -> None:
    table, field = model._meta.db_table, model._meta.auto_field
    assert field
    if connection.vendor == "sqlite":
        _ask("DELETE FROM sqlite_sequence WHERE name = %s", [table])
        _ask("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last])
    else:
        _ask("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", [table, field.column, last])


def _ask(sql: str, values: Sequence[Any] | None = None) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        row = cursor.fetchone() if cursor.description else None
    return row[0] if row else None
