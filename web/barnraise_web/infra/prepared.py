"""This module builds a statement once, for the few that run for every lease.

Django takes several times as long to build a query as the database takes to answer it, and
PostgreSQL several times as long to plan it. So each connection also keeps the plan.
"""

import copy
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import psycopg
from django.db import DEFAULT_DB_ALIAS, connection, connections, models

Arguments = ParamSpec("Arguments")
Row = TypeVar("Row")

_MARK = "a blank of a prepared query"
_FIELDS: dict[object, type["models.Field[Any, Any]"]] = {
    int: models.BigIntegerField,
    str: models.CharField,
    list[int]: models.CharField,
    UUID: models.UUIDField,
    datetime: models.DateTimeField,
}


class _Blank(models.Expression):
    """A blank stands for one of the function's arguments while the query is built."""

    def __init__(self, place: int, kind: object) -> None:
        super().__init__(_FIELDS[kind]())
        self._place, self._is_list = place, kind == list[int]

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "(SELECT value FROM json_each(%s))" if self._is_list else "%s", [self]

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return "(SELECT unnest(%s::bigint[]))" if self._is_list else "%s", [self]

    def value_among(self, arguments: Sequence[Any]) -> object:
        if self._is_list:
            ids = arguments[self._place]
            return ids if connection.vendor == "postgresql" else json.dumps(ids)
        return self.output_field.get_db_prep_value(arguments[self._place], connection)


def prepared(
    build: "Callable[Arguments, models.QuerySet[Any, Row]]",
) -> Callable[Arguments, list[Row]]:
    """Turn a function that builds a query into one that returns the query's rows.

    `build` is called only once, with blanks for its arguments. So it may put them in filters, but
    must not branch on them, and must not read the clock. A list of ids goes in an `in` lookup. Pass
    the arguments by position.
    """

    @cache
    def compiled() -> _Statement:
        kinds = [each.annotation for each in inspect.signature(build).parameters.values()]
        blanks: Any = [_Blank(place, kind) for place, kind in enumerate(kinds)]
        return _Statement(build(*blanks))  # type: ignore[call-arg]

    @wraps(build)
    def rows(*arguments: Arguments.args, **_: Arguments.kwargs) -> list[Row]:
        return compiled().rows(arguments)

    return rows


def insert(rows: Sequence[models.Model]) -> None:
    """Insert rows of one model, and set their keys, as `bulk_create` does."""
    if len(rows) > 1:  # They share the cost of building the statement.
        type(rows[0])._default_manager.bulk_create(rows)
    elif rows:
        sql, fields = _insertion(type(row := rows[0]))
        values = [each.get_db_prep_save(each.pre_save(row, True), connection) for each in fields]
        with _executing(sql, values) as cursor:
            (key,) = cursor.fetchone()
        row.pk, row._state.adding = row.pk or key, False


def update(
    model: type[models.Model],
    where: Mapping[str, Any],
    values: Mapping[str, Any],
    add: bool = False,
) -> int:
    """Set or `add` values in the rows whose fields equal those in `where`, and count those rows."""
    sql, fields = _update(model, tuple(where), tuple(values), add)
    given = zip(fields, [*values.values(), *where.values()], strict=True)
    with _executing(sql, [f.get_db_prep_save(value, connection) for f, value in given]) as cursor:
        return int(cursor.rowcount)


@cache
def _insertion(model: type[models.Model]) -> tuple[str, list[Any]]:
    about: Any = model._meta
    fields = [field for field in about.concrete_fields if field is not about.auto_field]
    columns, blanks = ", ".join(f'"{f.column}"' for f in fields), ", ".join(["%s"] * len(fields))
    key = about.pk.column
    return f'INSERT INTO "{about.db_table}" ({columns}) VALUES ({blanks}) RETURNING "{key}"', fields


@cache
def _update(
    model: type[models.Model], where: tuple[str, ...], values: tuple[str, ...], add: bool
) -> tuple[str, list[Any]]:
    fields: list[Any] = [model._meta.get_field(name) for name in (*values, *where)]
    columns = [f'"{field.column}"' for field in fields]
    changes = ", ".join(f"{each} = {f'{each} + ' * add}%s" for each in columns[: len(values)])
    tests = " AND ".join(f"{each} = %s" for each in columns[len(values) :])
    return f'UPDATE "{model._meta.db_table}" SET {changes} WHERE {tests}', fields


@contextmanager
def _executing(sql: str, values: Sequence[Any]) -> Iterator[Any]:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":  # Django's own cursor prepares nothing.
            cast(Any, cursor).cursor = psycopg.Cursor(connection.connection)
        cursor.execute(sql, values)
        yield cursor


class _Statement:
    def __init__(self, queryset: "models.QuerySet[Any, Any]") -> None:
        self._queryset = queryset
        self._compiler: Any = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self._sql, self._parameters = self._compiler.as_sql()
        if connection.vendor == "postgresql":
            # Its plan can use a partial index only if it sees the constants.
            marked = [_MARK if isinstance(each, _Blank) else each for each in self._parameters]
            sql = cast(Any, connection.ops).compose_sql(self._sql, marked)
            self._sql = sql.replace("%", "%%").replace(f"'{_MARK}'", "%s")
            self._parameters = [each for each in self._parameters if isinstance(each, _Blank)]

    def rows(self, arguments: Sequence[object]) -> list[Any]:
        values = [
            p.value_among(arguments) if isinstance(p, _Blank) else p for p in self._parameters
        ]
        with _executing(self._sql, values) as cursor:
            chunks = list(iter(partial(cursor.fetchmany, 1_000), []))
        queryset, compiler = self._queryset.all(), copy.copy(self._compiler)
        compiler.connection = connections[DEFAULT_DB_ALIAS]
        compiler.execute_sql = lambda *_, **__: chunks
        cast(Any, queryset.query).get_compiler = lambda *_, **__: compiler
        return list(queryset)
