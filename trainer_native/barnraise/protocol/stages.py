"""These messages are for a model that is split among devices, to train it or to serve it."""

from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field, StringConstraints

from barnraise.protocol.architectures import Architecture
from barnraise.protocol.architectures.family import MAX_LAYERS
from barnraise.protocol.blueprint import TOKEN_ROWS, TOKEN_TABLES
from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.manifest import layer_in
from barnraise.protocol.messages import Blob, Count, Message

MAX_PIPELINE = 16
MAX_CACHED_EXPERTS = 64
MAX_DOSSIER_BYTES = 500_000_000

ActivationBits = Literal[8, 16, 32]
PublicKey = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Token = Annotated[int, Field(ge=0, lt=2**20)]

_TOKEN_TABLES = tuple(table + part for table in TOKEN_TABLES for part in (".weight", TOKEN_ROWS))


class Span(Message):
    """A span is the layers from `first` up to, but not including, `end`. A stage holds one."""

    first: int = Field(ge=0, lt=MAX_LAYERS)
    end: int = Field(ge=1, le=MAX_LAYERS)

    def __str__(self) -> str:
        many = self.end - self.first > 1
        return f"layers {self.first + 1} to {self.end}" if many else f"layer {self.end}"

    def holds(self, name: str, model: Architecture) -> bool:
        """Return whether the stage needs that tensor.

        The last stage needs the embeddings too if they are also its head.
        """
        if (layer := layer_in(name)) is not None:
            return self.first <= layer < self.end
        is_first, is_last = self.first == 0, self.end == model.layers
        if name.endswith(_TOKEN_TABLES):
            return is_first or (is_last and getattr(model, "tie_word_embeddings", False))
        return is_first if name.endswith("wpe.weight") else is_last or "." not in name

    def owns(self, name: str, model: Architecture) -> bool:
        """Return whether the stage owns that tensor.

        Each trained tensor is owned by one stage, which counts it and hands it in.
        """
        return self.first == 0 if name.endswith(_TOKEN_TABLES) else self.holds(name, model)


class LinkMeasure(Message):
    peer: UUID
    round_trip_seconds: float = Field(ge=0)
    bytes_per_second: float = Field(
        ge=0,
        description="The measured speed of the link to the peer. It is zero if there is no link.",
    )


class Holding(Message):
    """A holding is the stage that a device has loaded."""

    run: Count
    span: Span
    version: Count
    training: bool


class KeptExpert(Message):
    """This message describes a cached expert that a device has been given."""

    run: Count
    version: Count
    state: Literal["coming", "ready", "stuck"] = Field(
        description="The state of the expert's files on the device. They are `stuck` while the "
        "device waits to retry after a failure."
    )


class StageOffer(Message):
    """With this offer, a device says that it is willing to hold a part of a model."""

    holding: Holding | None = None
    key: PublicKey | None = Field(
        None,
        description="The Ed25519 public key with which the device's stage signs, in hexadecimal.",
    )
    operations_per_second: float | None = Field(None, ge=1, le=1e20)
    links: list[LinkMeasure] = Field([], max_length=MAX_PIPELINE)
    finished: UUID | None = Field(
        None, description="The id of the last lease or chain in which the device took part."
    )
    serves: bool = Field(False, description="Whether the device is also willing to answer prompts.")
    cached_experts: list[KeptExpert] = Field([], alias="lodgers", max_length=MAX_CACHED_EXPERTS)


class Pieces(Message):
    """Pieces are a stage's part of the base and of a version.

    With no checkpoint, the device patches what it holds.
    """

    base: Blob | None = None
    checkpoint: Blob | None = None
    patches: list[Blob] = []

    @property
    def blobs(self) -> list[Blob]:
        return [*filter(None, [self.base, self.checkpoint]), *self.patches]


class Hand(Message):
    """A hand is a member of a pipeline."""

    device: UUID
    stage: int = Field(ge=0, lt=MAX_PIPELINE)
    key: PublicKey
    speed: float = Field(
        gt=0,
        description="The device's speed, which is compared only with those of the other devices "
        "of its stage.",
    )


class Pipeline(Message):
    """A pipeline lists the devices that hold one lease between them.

    The first of `hands` that is still there conducts.
    """

    spans: list[Span] = Field(min_length=2, max_length=MAX_PIPELINE)
    hands: list[Hand] = Field(min_length=2, max_length=MAX_PIPELINE)
    rows: int = Field(ge=1, description="The number of rows in a micro-batch.")
    bits: ActivationBits


class Drawing(Message):
    """A drawing says how each token is chosen.

    The draws follow the seed, so an answer can be checked.
    """

    temperature: float = Field(ge=0, le=2)
    top_p: float = Field(1, gt=0, le=1)
    seed: int = Field(ge=0, lt=2**32)
    vocabulary: int = Field(
        ge=1,
        description="The number of tokens that the tokenizer knows. No token beyond those is "
        "drawn.",
    )


class Chain(Message):
    """A chain is an answer to write, with one device of each stage.

    The first of those devices gets this message.
    """

    id: UUID = Field(
        description="The id of this attempt at the answer. If another chain takes over, it gets "
        "another id."
    )
    path: list[UUID] = Field(min_length=1, max_length=MAX_PIPELINE)
    bits: ActivationBits
    tokens: list[Token] = Field(
        min_length=1,
        max_length=MAX_CONTEXT,
        description="The tokens of the prompt, followed by those of the answer so far.",
    )
    most_tokens: int = Field(
        ge=1, le=MAX_CONTEXT, description="The most tokens that the chain may still write."
    )
    stops: list[Token]
    drawing: Drawing


class Written(Message):
    """A chain has drawn these tokens, from place `first` of the prompt and the answer."""

    first: Count
    tokens: list[Token] = Field(max_length=MAX_CONTEXT)


class Wanted(Message):
    more: bool
