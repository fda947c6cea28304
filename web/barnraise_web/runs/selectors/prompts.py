"""This module says how a run's model is asked to write."""

from barnraise.protocol.messages import Blob
from barnraise.protocol.work import Writing
from barnraise_web.runs.models import Run

SAMPLE_TOKENS = 200
ANSWER_TOKENS = 300
TEXT_TEMPERATURE = 0.7


def usual_temperature(run: Run) -> float:
    """Return the usual temperature, which is zero for a chat model.

    An answer is best at its likeliest, but plain text at its likeliest soon repeats itself.
    """
    return 0 if run.plan.kind == "chat" else TEXT_TEMPERATURE


def samples_of(run: Run) -> Writing | None:
    if run.plan.blueprint.classifies:
        return None
    return Writing(
        tokenizer=Blob(**dict(run.companions["tokenizer.json"])),
        prompts=[prompt.tokens for prompt in run.preparation.prompts],
        stops=run.preparation.voice.stops,
        temperature=usual_temperature(run),
        tokens=SAMPLE_TOKENS,
    )
