"""This module surveys a file inside a child process. See `infra.children`."""

from barnraise.data.records import Source
from barnraise.data.refusals import UnclearLayoutError
from barnraise.data.survey import survey
from barnraise.protocol.messages import Message
from barnraise.protocol.sources import Question, Survey


class Request(Message):
    source: Source


class Answer(Message):
    survey: Survey | None = None
    refusal: str = ""
    columns: list[str] = []
    question: Question | None = None
    """A question comes with a refusal that a choice would cure, such as one among `columns`."""
    readings: dict[str, str] = {}


def survey_file(request: Request) -> Answer:
    try:
        return Answer(survey=survey(request.source))
    except UnclearLayoutError as error:
        return Answer(
            refusal=error.reason,
            columns=error.columns,
            question=error.question,
            readings=error.readings,
        )
