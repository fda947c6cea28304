"""These messages say what the site chooses for a round, and why."""

from pydantic import Field

from barnraise.protocol.codecs import Codec
from barnraise.protocol.messages import Message
from barnraise.protocol.work import MethodName


class Choice(Message):
    """A choice gives one setting and its reason, in words."""

    name: str
    value: str
    reason: str


class OuterStep(Message):
    """An outer step holds all that a merge depends on, apart from its tensors."""

    method: MethodName
    rate: float
    momentum: float
    flattening: float = Field(description="How far singular values move to their mean, up to 1.")
    codec: Codec
    learning_rate: float = Field(description="The schedule's, at this point of the run.")
    updates: int = Field(description="In this merge.")
    updates_before: int = Field(description="In all the merges before it.")
    devices: int = Field(description="That are working on the run.")
