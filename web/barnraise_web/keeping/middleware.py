from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.http import HttpRequest, HttpResponseBase
from django.utils.decorators import sync_and_async_middleware

from barnraise_web.keeping.traffic import Meter


@sync_and_async_middleware
def metering(respond: Callable[[HttpRequest], Any]) -> Callable[[HttpRequest], Any]:
    """Counts the `egress` of responses: a store's name, and the bytes that leave it."""
    meter = Meter()

    def must_write(response: HttpResponseBase) -> bool:
        store, size = getattr(response, "egress", None) or ("", 0)
        return bool(size) and meter.add(store, size)

    def metered(request: HttpRequest) -> Any:
        if must_write(response := respond(request)):
            meter.write()
        return response

    async def metered_async(request: HttpRequest) -> Any:
        if must_write(response := await respond(request)):
            await sync_to_async(meter.write)()
        return response

    return metered_async if iscoroutinefunction(respond) else metered
