"""The child process that surveys a file. It gets a `Request` and prints an `Answer`."""

import sys

from barnraise.agent.lifeline import exit_with
from barnraise.data.reading import UnclearLayoutError
from barnraise.data.records import Source
from barnraise.data.survey import survey
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.sources import Survey


class Request(Message):
    parent_pid: int
    source: Source


class Answer(Message):
    survey: Survey | None = None
    refusal: str = ""
    columns: list[str] = []
    """With a refusal, if the cure is to pick from these."""


def main() -> None:
    request = Request.model_validate_json(sys.stdin.buffer.read())
    exit_with(request.parent_pid)
    try:
        answer = Answer(survey=survey(request.source))
    except UnclearLayoutError as error:
        answer = Answer(refusal=error.reason, columns=error.columns)
    except RefusedError as error:
        answer = Answer(refusal=error.reason)
    sys.stdout.buffer.write(answer.model_dump_json().encode())


if __name__ == "__main__":
    main()
