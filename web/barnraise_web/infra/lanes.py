"""This module gives sockets their own threads for database queries.

Each lane's thread is separate from those of requests and of the other lanes.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from channels.db import database_sync_to_async

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Lane:
    """A lane is one thread, so even a long queue takes one connection and one share of the GIL."""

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
