"""This module builds a query once, for the few that run for every lease.

Django takes several times as long to build a query as the database takes to answer it.
"""

import copy
import inspect
from collections.abc import Callable
from datetime import datetime
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections, models

Arguments = ParamSpec("Arguments")
Row = TypeVar("Row")

_FIELDS: dict[type, type["models.Field[Any, Any]"]] = {
    int: models.BigIntegerField,
    str: models.CharField,
    UUID: models.UUIDField,
    datetime: models.DateTimeField,
}


class _Blank(models.Expression):
    """A blank stands for one of the function's arguments while the query is built."""

    def __init__(self, place: int, kind: type) -> None:
        super().__init__(_FIELDS[kind]())
        self.place = place

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "%s", [self]


def prepared(
    build: "Callable[Arguments, models.QuerySet[Any, Row]]",
) -> Callable[Arguments, list[Row]]:
    """Turn a function that builds a query into one that returns the query's rows.

    `build` is called only once, with blanks for its arguments. So it may put them in filters, but
    must not compute with them, and must not read the clock. Pass the arguments by position.
    """

    @cache
    def compiled() -> tuple[Any, Any, str, Any]:
        kinds = [each.annotation for each in inspect.signature(build).parameters.values()]
        blanks: Any = [_Blank(place, kind) for place, kind in enumerate(kinds)]
        queryset = build(*blanks)  # type: ignore[call-arg]
        compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        sql, parameters = compiler.as_sql()
        return queryset, compiler, sql, parameters

    @wraps(build)
    def rows(*arguments: Arguments.args, **_: Arguments.kwargs) -> list[Row]:
        queryset, compiler, sql, parameters = compiled()
        queryset, compiler = queryset.all(), copy.copy(compiler)
        compiler.connection = connection = connections[DEFAULT_DB_ALIAS]
        values = [
            each.output_field.get_db_prep_value(arguments[each.place], connection)
            if isinstance(each, _Blank)
            else each
            for each in parameters
        ]
        compiler.as_sql = lambda: (sql, values)
        queryset.query.get_compiler = lambda *_, **__: compiler
        return list(queryset)

    return rows
