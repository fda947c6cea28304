"""This module checks a script's arguments, and makes a request's body of them."""

from typing import TypeVar

from pydantic import ValidationError

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message

_Body = TypeVar("_Body", bound=Message)


def checked(message: type[_Body], **fields: object) -> _Body:
    try:
        return message.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RefusedError(Code.INVALID, f"{problem['loc'][0]}: {problem['msg']}.") from None
