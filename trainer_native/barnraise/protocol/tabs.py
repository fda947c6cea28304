"""A page gives these messages to its scripts, so that they can train a run's model or try it."""

from pydantic import Field

from barnraise.protocol.messages import Blob, Count, Message


class Step(Message):
    """This message names the graph of a run's training step."""

    graph: Blob
    hidden_matrices: list[str] = Field(description="They get `Optimiser.hidden_share`.")


class Offer(Message):
    """An offer describes a run that a tab could help."""

    run: Count
    ended: bool
    obstacle: str = Field(description="Why no tab can start on it now, if none can.")
    suits_tabs: bool = Field(description="If not, only the agent can help it.")
    step: Step | None
    memory_bytes: Count
    joining_bytes: Count = Field(description="Downloaded before the first step, at most.")


class Wording(Message):
    """A wording is the text around what a visitor types.

    The site has rendered any template already.
    """

    lead: list[Count] = Field(description="Tokens that come before all.")
    plain: list[str] = Field(description="Before and after a prompt.")
    with_system: list[str] = Field(
        description="Around a system prompt and a prompt. Empty if the model takes none."
    )


class Writer(Message):
    tokenizer: Blob
    wording: Wording
    stops: list[Count]
    tokens: Count = Field(description="The most that it writes.")


class Playground(Message):
    """A playground is a checkpoint that a visitor's browser can run."""

    blobs: str = Field(description="The path to which a blob's hash is added.")
    graph: Blob
    weights: list[Blob] = Field(description="Any base, and then what was trained.")
    writer: Writer | None = Field(description="A classifier has `labels` instead.")
    labels: list[str]
    background: int = Field(description="The grey on which a transparent picture is put.")

    @property
    def needs(self) -> list[Blob]:
        return [self.graph, *self.weights, *([self.writer.tokenizer] if self.writer else [])]
