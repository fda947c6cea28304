"""A preview shows what a run will train on, and what it will take."""

from pydantic import Field

from barnraise.protocol.messages import Message
from barnraise.protocol.sources import Survey
from barnraise.protocol.wording import short_count

_MOST_PASSES_UNASKED = 100
_UNNOTICED_SHARE = 0.01


class Span(Message):
    text: str
    counted: bool = Field(description="Whether the loss is taken on it.")
    picture: str = Field("", description="A PNG in base64, of the picture that the text names.")


class SourcePreview(Message):
    name: str
    survey: Survey = Field(description="Its skips include those that only the model causes.")
    tokens: int = Field(description="That are trained on.")
    counted_tokens: int = Field(description="Of those, the ones on which the loss is taken.")
    held_out_tokens: int
    split_chats: int = Field(description="Longer than the context, and so shortened.")
    share: float = Field(description="Of the training rows.")
    repeats: float = Field(description="How often a pass reads it, to give it its weight.")
    examples: list[list[Span]] = Field(description="Its first records, as the model reads them.")
    changes: list[str] = Field([], description="How its chats or pictures were adapted.")
    origin: str = ""
    licence: str = ""

    @property
    def validation(self) -> bool:
        """Return whether all of the source is held out."""
        return not self.share

    @property
    def often_split(self) -> bool:
        return 10 * self.split_chats > self.survey.records


class Estimate(Message):
    device_bytes: int = Field(description="The least memory for training on a CPU.")
    card_bytes: int = Field(description="The least for training on a GPU.")
    joining_bytes: int = Field(description="What a device downloads once.")
    round_bytes: int = Field(description="What a device sends in a round, and receives too.")
    rounds: int
    traffic_bytes: int = Field(description="To and from the site, over the whole run.")
    storage_bytes: int = Field(description="On the site, at the end.")
    passes: float = Field(description="Over the training rows.")
    pass_tokens: int = Field(0, description="Of the budget, for one pass. Padding counts too.")
    devices: int = Field(description="That are online and could help now.")
    seconds: float | None = Field(
        description="With those, or with none, on a machine like the site's."
    )

    @property
    def caution(self) -> str:
        """Return what the owner must hear before starting a run that makes too many passes.

        The text is empty for any other run.
        """
        if self.passes <= _MOST_PASSES_UNASKED:
            return ""
        return (
            f"The budget goes over the same data {self.passes:,.0f} times, so the model would "
            "learn it by rote. Add data, or lower training.tokens."
        )


class Preview(Message):
    sources: list[SourcePreview]
    prompts: list[str] = Field(description="From which each checkpoint writes its samples.")
    trial: str = Field(description="What a few steps on the site showed.")
    estimate: Estimate

    @property
    def passes_in_words(self) -> str:
        """Say how many passes the budget makes over the data.

        If a pass differs from the sources' own counts of tokens, the text says why.
        """
        passes, each = self.estimate.passes, self.estimate.pass_tokens
        times = f"{passes:,.2f}".rstrip("0").rstrip(".")
        words = f"The budget makes {times} pass{'es' * (times != '1')} over the data."
        own = sum(source.tokens for source in self.sources)
        if not each or abs(each - own) <= _UNNOTICED_SHARE * own:
            return words
        if any(source.repeats not in (0, 1) for source in self.sources):
            cause = "the files are mixed by their weights"
        elif each > own:
            cause = "rows are padded to the length of the context"
        else:
            cause = "some are in no row that it trains on"
        return (
            f"{words} The data has {short_count(own)} tokens, and a pass takes "
            f"{short_count(each)} of the budget, because {cause}."
        )
