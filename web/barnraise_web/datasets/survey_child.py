"""The survey of a file, as a child process does it. See `infra.children`."""

from barnraise.data.records import Source
from barnraise.data.refusals import UnclearLayoutError
from barnraise.data.survey import survey
from barnraise.protocol.messages import Message
from barnraise.protocol.sources import Survey


class Request(Message):
    source: Source


class Answer(Message):
    survey: Survey | None = None
    refusal: str = ""
    columns: list[str] = []
    """With a refusal, if the cure is to pick from these."""


def survey_file(request: Request) -> Answer:
    try:
        return Answer(survey=survey(request.source))
    except UnclearLayoutError as error:
        return Answer(refusal=error.reason, columns=error.columns)
