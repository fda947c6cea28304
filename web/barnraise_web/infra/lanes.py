"""Threads for sockets' visits to the database, apart from requests' and from each other's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from channels.db import database_sync_to_async

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Lane:
    """One thread. However long its line is, it takes one connection and one share of the GIL."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)

    async def run(
        self,
        function: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        visit = database_sync_to_async(function, thread_sensitive=False, executor=self._thread)
        result: Result = await visit(*arguments, **keywords)
        return result
