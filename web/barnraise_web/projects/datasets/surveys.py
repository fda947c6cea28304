"""This module has each file read through in the background, to say what it holds."""

from barnraise.protocol.errors import RefusedError
from barnraise.protocol.files import FileState
from barnraise_web.infra import jobs
from barnraise_web.infra.children import call
from barnraise_web.projects.datasets.models import DataFile
from barnraise_web.projects.datasets.survey_child import Answer, Request, survey_file

MAX_SURVEY_SECONDS = 3_600


def request_survey(file: DataFile) -> None:
    """Queue a survey of the file, unless it has its survey already or needs none."""
    if file.state == FileState.READING:
        jobs.enqueue("survey", f"{file.pk}:{file.layout_number}")


def request_missing_surveys() -> None:
    for file in DataFile.objects.filter(state=FileState.READING):
        request_survey(file)


@jobs.handler("survey", at_once=2)
def run_survey(subject: str) -> None:
    file_id, layout_number = map(int, subject.split(":"))
    row = DataFile.objects.filter(pk=file_id, layout_number=layout_number, state=FileState.READING)
    if not (file := row.first()):
        return
    try:
        answer = call(survey_file, Request(source=file.source), MAX_SURVEY_SECONDS, row.exists)
    except RefusedError as refusal:
        answer = Answer(refusal=refusal.reason)
    if survey := answer.survey:
        data = survey.model_dump(mode="json")
        row.update(state=FileState.READY, survey_data=data, columns=survey.columns)
    else:
        state = FileState.UNCLEAR if answer.question else FileState.UNREADABLE
        columns, question = answer.columns or file.columns, answer.question or file.question
        row.update(
            state=state,
            problem=answer.refusal,
            columns=columns,
            question=question,
            readings=list(answer.readings.items()),
        )
