from typing import Any


def metering(respond: Any) -> Any:
    return respond
