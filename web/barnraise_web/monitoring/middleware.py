from typing import Any


def measuring(respond: Any) -> Any:
    return respond
