"""These messages upload a project's file in pieces, import one, or say what one holds."""

from enum import StrEnum
from typing import Annotated
from uuid import UUID

from pydantic import Field, StringConstraints

from barnraise.protocol.messages import IN_WORDS, NOT_IN_NAMES, Count, Hash, Message
from barnraise.protocol.resources import FileInfo
from barnraise.protocol.sources import Layout, Survey

MAX_PIECE_BYTES = 16 * 1024 * 1024
MAX_KEY_LENGTH = 100
MAX_ADDRESS_LENGTH = 4_000
MAX_LICENCE_LENGTH = 200

Licence = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, max_length=MAX_LICENCE_LENGTH, pattern=f"^[^{NOT_IN_NAMES}]*$"
    ),
    IN_WORDS,
]


class NewUpload(Message):
    name: str
    size: Count
    key: str = Field(
        max_length=MAX_KEY_LENGTH,
        pattern=r"^[!-~]+$",
        description="A text that identifies the file, so that its upload can be resumed. It must "
        "stay the same while the file does, and differ once the file has changed.",
    )
    hash: Hash | None = Field(
        None, description="The file's hash. If it is given, the site refuses any other content."
    )


class Piece(Message):
    offset: Count


class UploadInfo(Message):
    id: UUID
    received: int = Field(
        description="The number of bytes that the site has received. The next piece starts at "
        "this offset."
    )
    file: FileInfo | None = Field(
        description="The uploaded file. It is null until the upload is complete."
    )


class NewImport(Message):
    address: str = Field(
        description="The address to import from: https://... or "
        "hf://datasets/OWNER/NAME[@REVISION][/PATH]"
    )


class ImportInfo(Message):
    """An import is under way until it has a file or a problem."""

    id: UUID
    address: str
    file: FileInfo | None
    problem: str


class FileState(StrEnum):
    READING = "reading"
    READY = "ready"
    UNCLEAR = "unclear"
    UNREADABLE = "unreadable"
    MODEL = "model"


class FileDetail(FileInfo):
    state: FileState
    origin: str = Field(
        description="The address from which the file was imported. It is empty if the file was "
        "not imported."
    )
    licence: str
    layout: Layout
    columns: list[str]
    survey: Survey | None = Field(
        description="What the file holds. It is given when the file's state is `ready`."
    )
    problem: str = Field(
        description="What is wrong with the file, when its state is `unclear` or `unreadable`."
    )


class FileChange(Message):
    """This message changes a file's layout or licence. What is left out stays as it is."""

    layout: Layout | None = None
    licence: Licence | None = None
