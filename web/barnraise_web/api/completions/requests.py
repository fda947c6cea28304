"""This module defines the requests that callers send for completions.

A key that would change the answer, and that the site cannot honour, is refused.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator, model_validator

from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.messages import Message
from barnraise_web.inference.serving.spelling_child import Said

_Text = Annotated[str, StringConstraints(max_length=500_000)]
_Stop = Annotated[str, StringConstraints(min_length=1, max_length=200)]
_Most = Annotated[int, Field(ge=1, le=100 * MAX_CONTEXT)]
_UNSUPPORTED = (
    *("tools", "functions", "logprobs", "top_logprobs", "logit_bias", "echo", "suffix", "audio"),
    *("frequency_penalty", "presence_penalty"),
)


class StreamOptions(Message):
    include_usage: bool = False


class Asking(Message):
    model: Annotated[str, StringConstraints(max_length=300, pattern=r"^[^\x00]*$")]
    max_tokens: _Most | None = None
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    stop: list[_Stop] = Field([], max_length=4)
    n: Literal[1] = 1
    best_of: Literal[1] = 1
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        wanted = [key for key in _UNSUPPORTED if body.get(key)]
        wanted += ["response_format"] * (
            body.get("response_format") not in (None, {"type": "text"})
        )
        if wanted:
            raise ValueError(f"Served models do not support {wanted[0]}")
        return {key: value for key, value in body.items() if value is not None}

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one_or_empty_stops(cls, stop: Any) -> Any:
        stops = [stop] if isinstance(stop, str) else stop
        return [each for each in stops if each != ""] if isinstance(stops, list) else stops


class Completing(Asking):
    prompt: _Text
    max_tokens: _Most | None = 16

    @field_validator("prompt", mode="before")
    @classmethod
    def _accept_a_list_of_one(cls, prompt: Any) -> Any:
        return prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt


class _TextPart(Message):
    type: Literal["text"]
    text: _Text


class Turn(Message):
    role: Literal["system", "developer", "user", "assistant"]
    content: _Text | list[_TextPart] | None

    @property
    def said(self) -> Said:
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        return Said(role="system" if self.role == "developer" else self.role, content=text)


class Chatting(Asking):
    messages: list[Turn] = Field(min_length=1, max_length=1_000)
    max_completion_tokens: _Most | None = None
