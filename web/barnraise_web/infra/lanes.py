"""This module gives sockets their own threads for database queries.

Each lane's thread is separate from those of requests and of the other lanes.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, ParamSpec, TypeVar

from django.db import close_old_connections

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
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
        def visit() -> Result:
            try:
                return function(*arguments, **keywords)
            finally:
                close_old_connections()  # One from a pool goes back to it.

        return await asyncio.get_running_loop().run_in_executor(self._thread, visit)


class Batch(Generic[Item, Result]):
    """A batch calls its function on a lane, for all the items that came during its last call.

    A lone item waits for nothing, and a crowd shares each query. The function returns a result for
    each item, in order. If it raises, so does every caller in that batch.
    """

    def __init__(
        self, lane: Lane, function: Callable[[list[Item]], Sequence[Result]], most: int = 500
    ) -> None:
        self._lane, self._function, self._most = lane, function, most
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._runner: asyncio.Task[None] | None = None

    async def run(self, item: Item) -> Result:
        result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, result))
        if not self._runner or self._runner.done():
            self._runner = asyncio.create_task(self._work_off())
        return await result

    async def _work_off(self) -> None:
        while batch := self._waiting[: self._most]:
            del self._waiting[: self._most]
            try:
                results = await self._lane.run(self._function, [item for item, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
