"""A source of data: how it is to be read, and what reading it found."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from barnraise.protocol.limits import MAX_TEMPLATE_LENGTH
from barnraise.protocol.messages import Message
from barnraise.protocol.section import Section
from barnraise.protocol.shading import Tones

Kind = Literal["text", "chat", "pictures"]
ChatPart = Literal["tools", "calls", "results", "system"]
"""What a chat may hold that some templates have no place for."""
ClassFolder = Literal["outer", "inner", "path"]
Question = Literal["columns", "classes"]
"""What the owner of a file whose meaning is unclear must choose."""

_Field = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_TEMPLATE_LENGTH, pattern=r"^[^\x00]*$")
]
_FIELD = f"a column's name, or a template of up to {MAX_TEMPLATE_LENGTH:,} characters"


class Layout(Section):
    """Which columns of a table make a record. With none given, the usual shapes are looked for."""

    text: _Field | None = Field(None, description=_FIELD)
    prompt: _Field | None = Field(None, description=_FIELD)
    answer: _Field | None = Field(None, description=_FIELD)
    messages: _Field | None = Field(None, description="the name of a column that holds chats")
    system: _Field | None = Field(None, description=_FIELD)
    sheet: _Field | None = Field(None, description="the name of a workbook's sheet")
    classes: ClassFolder | None = Field(
        None, description="outer, inner or path: which of a picture's nested folders is its class"
    )

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if bool(self.prompt) != bool(self.answer):
            raise ValueError("give prompt and answer together.")
        if sum(map(bool, (self.text, self.prompt, self.messages))) > 1:
            raise ValueError("give only one of text, messages, or prompt with answer.")
        if self.text and self.system:
            raise ValueError("system belongs to chats, and not to text.")
        return self


class Skipped(Message):
    """A row or a file that is not trained on."""

    part: str = Field(description="The file within an archive or a folder, or else empty.")
    line: int = Field(description="Its line or row, from 1. For a whole file, 0.")
    reason: str

    @property
    def place(self) -> str:
        return ", ".join(filter(None, [self.part, f"line {self.line:,}" if self.line else ""]))


class Survey(Message):
    """What a source holds, under one layout."""

    kind: Kind
    reading: list[str] = Field(description="How it was read, in sentences.")
    columns: list[str]
    records: int = Field(description="With the duplicates. A plain text file is one.")
    characters: int = Field(description="In all records.")
    plain_characters: int = Field(description="Of those, in plain text files.")
    duplicates: int = Field(description="Records that repeat an earlier one.")
    skipped: int
    skips: list[Skipped] = Field(description="The first of those that were skipped.")
    labels: dict[str, int] = Field(description="The pictures of each class.")
    tones: Tones = Field(Tones(), description="What its pictures' pixels are like.")
    chat_parts: list[ChatPart] = Field([], description="What its chats hold besides plain turns.")
    preview: list[str] = Field(description="The first three records, as they would be trained on.")
