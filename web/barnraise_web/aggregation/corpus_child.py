"""The child process that reads a run's uploads. It gets a `Request` and prints an `Answer`."""

import sys
from pathlib import Path

from barnraise.agent.lifeline import exit_with
from barnraise.data.corpus import Corpus, Source, build_corpus
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.messages import Message
from barnraise.protocol.plan import Plan


class Request(Message):
    parent_pid: int
    sources: list[Source]
    plan: Plan
    folder: Path


class Answer(Message):
    corpus: Corpus | None = None
    refusal: str = ""


def main() -> None:
    request = Request.model_validate_json(sys.stdin.buffer.read())
    exit_with(request.parent_pid)
    try:
        answer = Answer(corpus=build_corpus(request.sources, request.plan, request.folder))
    except RefusedError as error:
        answer = Answer(refusal=error.reason)
    sys.stdout.buffer.write(answer.model_dump_json().encode())


if __name__ == "__main__":
    main()
