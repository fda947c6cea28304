"""This module answers the playground's questions on the site's own machine."""

import logging
from pathlib import Path

from barnraise.agent import orders
from barnraise.agent.errors import TrainerError
from barnraise.protocol.architectures import Vit
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.work import Writing
from barnraise_web.infra import jobs
from barnraise_web.infra.blobs import DamagedBlobError, scratch_folder
from barnraise_web.infra.children import call
from barnraise_web.jobs import children
from barnraise_web.jobs.process import PLAYGROUND
from barnraise_web.runs.models import Question
from barnraise_web.runs.selectors.prompts import ANSWER_TOKENS, samples_of
from barnraise_web.runs.services.questions import record_answer

_CLASSES_SHOWN = 5
_READING_SECONDS = 60

logger = logging.getLogger(__name__)


@jobs.handler("answer", at_once=1)
def answer(question_id: str) -> None:
    waiting = Question.objects.filter(pk=question_id, answered=False)
    if not (question := waiting.select_related("version__run").first()):
        return
    run, weights = question.version.run, question.version.weights
    try:
        with scratch_folder() as folder:
            task = _task(question, folder)
            tokenizer = [task.tokenizer] if isinstance(task, Writing) else []
            blobs = run.store.local(blob.hash for blob in (weights, *run.brief.blobs, *tokenizer))
            order = orders.Ask(run=run.brief, weights=weights, task=task, blobs=blobs)
            with PLAYGROUND.borrowed() as trainer:
                reply = trainer.ask(order)
    except RefusedError as refusal:
        record_answer(question, problem=refusal.reason)
    except (TrainerError, FileNotFoundError) as error:
        if isinstance(error, DamagedBlobError):
            jobs.order_repair(error.store, error.hash)
        logger.exception("The playground failed on run %d", run.pk)
        record_answer(question, problem="The site could not run the model. Download it instead.")
    else:
        classes = sorted(
            zip(run.preparation.labels, reply.chances, strict=True), key=lambda c: -c[1]
        )
        record_answer(question, answer=reply.text, classes=classes[:_CLASSES_SHOWN])


def _task(question: Question, folder: Path) -> Writing | Path:
    run = question.version.run
    if isinstance(model := run.plan.architecture, Vit):
        picture, shard = question.store.path(question.picture_hash), folder / "shard"
        request = children.PictureRequest(
            picture=picture, size=model.image_size, shading=run.plan.shading, shard=shard
        )
        call(children.read_picture, request, _READING_SECONDS)
        return shard
    usual = samples_of(run)
    assert usual
    asked = children.PromptRequest(
        tokenizer=run.store.path(usual.tokenizer.hash),
        voice=run.preparation.voice,
        chat=run.plan.kind == "chat",
        text=question.prompt,
        system=question.system,
    )
    prompts = [call(children.spell_prompt, asked, _READING_SECONDS).tokens]
    seed = question.pk.int % 2**32
    own = {"temperature": question.temperature, "tokens": ANSWER_TOKENS, "seed": seed}
    return usual.model_copy(update={"prompts": prompts, **own})
