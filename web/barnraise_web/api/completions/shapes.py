"""This module gives answers and errors the shapes that they have in OpenAI's API."""

from dataclasses import dataclass
from typing import Any

from barnraise_web.api.completions.following import Addition
from barnraise_web.inference.serving.models import Answer, Service

Json = dict[str, Any]


def error(code: str, reason: str, status: int) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": reason, "type": kind, "param": None, "code": code}}


def byline(service: Service, experts: list[str]) -> Json:
    """Return the fields that name the model which writes an answer.

    For a tree, `experts` is the way from its base to that model.
    """
    return {"model": str(service)} | ({"experts": experts} if experts else {})


@dataclass(frozen=True)
class Shaper:
    answer: Answer
    is_chat: bool
    bylines: dict[int, Json]
    """Each model that may come to write the answer has a byline here, under its run's id."""

    def whole(self, text: str, last: Addition) -> Json:
        said = (
            {"message": {"role": "assistant", "content": text}} if self.is_chat else {"text": text}
        )
        return self._around("chat.completion", said, last) | self._usage(last)

    def piece(self, addition: Addition, is_first: bool) -> Json:
        delta = {"content": addition.text} | ({"role": "assistant"} if is_first else {})
        said = {"delta": delta} if self.is_chat else {"text": addition.text}
        return self._around("chat.completion.chunk", said, addition)

    def count(self, last: Addition) -> Json:
        return self.piece(last, False) | {"choices": []} | self._usage(last)

    def _around(self, chat_object: str, said: Json, addition: Addition) -> Json:
        ending = addition.ending or None
        return {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{self.answer.pk.hex}",
            "object": chat_object if self.is_chat else "text_completion",
            "created": int(self.answer.created_at.timestamp()),
            **self.bylines[addition.run],
            "choices": [{"index": 0, **said, "logprobs": None, "finish_reason": ending}],
        }

    def _usage(self, last: Addition) -> Json:
        read, written = len(self.answer.prompt), last.tokens
        counts = {"prompt_tokens": read, "completion_tokens": written}
        return {"usage": counts | {"total_tokens": read + written}}
