"""A blueprint has all that is needed to build a run's model, and says which of it is trained."""

from typing import Annotated, Literal

from pydantic import AliasChoices, Field, StringConstraints

from barnraise.protocol.architectures import Architecture, Vit
from barnraise.protocol.messages import Blob, Count, Hash, Message
from barnraise.protocol.section import Section, number, whole

MAX_TOKEN_ROWS = 32
TOKEN_TABLES = ("embed_tokens", "embed_in", "wte")
"""The families give their embeddings these names."""
TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"
"""The name of the tensor that holds a table's trained rows has this ending."""

_Target = Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,40}$")]


class Lora(Section):
    """This table holds a LoRA adapter's settings. It takes peft's names for its keys too."""

    rank: int = whole(1, 256, 16, AliasChoices("rank", "r"))
    alpha: float | None = number(0.1, 1_024, None, AliasChoices("alpha", "lora_alpha"))
    targets: list[_Target] | None = Field(
        None,
        min_length=1,
        max_length=20,
        validation_alias=AliasChoices("targets", "target_modules"),
        description='a list of a layer\'s matrices, such as ["q_proj", "v_proj"]',
    )
    base_bits: Literal[4, 16] = Field(16, description="4, or 16 for the base as it was published")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha else 2.0


class CarriedFrom(Message):
    """This message names the version of a mirrored run that an uploaded model says it is."""

    url: str = Field(
        description="The address of the mirrored run's page, according to the uploader."
    )
    version: Count
    entry: Hash = Field(description="The hash of the version's entry in the mirrored run's log.")
    fingerprint: Hash = Field(description="The fingerprint of the key that signed the entry.")
    same_weights: bool = Field(
        description="Whether the uploaded weights have the hash that the entry names. They never "
        "do for a model that was merged into its base."
    )

    @property
    def sentence(self) -> str:
        proof = "has these very weights" if self.same_weights else "cannot vouch for these weights"
        return (
            f"It carries on from version {self.version} of {self.url}, whose entry is signed by "
            f"the key {self.fingerprint} and {proof}."
        )


class Origin(Message):
    """An origin is the pretrained model that a run starts from."""

    name: str
    commit: str = Field(
        description="The model's commit on the Hugging Face hub. It is empty if the model did not "
        "come from the hub."
    )
    licence: str
    weights: Blob
    carried_from: CarriedFrom | None = None


class Blueprint(Message):
    architecture: Architecture
    base: Blob | None = Field(
        None, description="The file of the pretrained weights that stay frozen, if any do."
    )
    lora: Lora | None = None
    frozen_layers: Count = Field(
        0,
        description="The number of the lowest layers that stay frozen. If any do, so do the "
        "embeddings.",
    )
    token_rows: list[Count] = Field(
        [],
        max_length=MAX_TOKEN_ROWS,
        exclude_if=lambda tokens: not tokens,  # Stored runs' routes.json is signed without it.
        description="The tokens whose rows of the embeddings and the head an adapter trains too.",
    )

    @property
    def classifies(self) -> bool:
        return isinstance(self.architecture, Vit)

    @property
    def targets(self) -> list[str]:
        """Return the names of the matrices of each layer that get an adapter."""
        return (self.lora.targets or list(self.architecture.linears)) if self.lora else []

    @property
    def trained(self) -> int:
        """Count the trained parameters. A version holds only these, and only these travel."""
        model = self.architecture
        if self.lora:
            adapters = self.lora.rank * sum(sum(model.linears[name]) for name in self.targets)
            if isinstance(model, Vit):
                return model.layers * adapters + model.head_parameters
            return model.layers * adapters + self.token_values * (2 - model.tie_word_embeddings)
        return model.parameters - self._frozen_below

    @property
    def token_values(self) -> int:
        """Count the values in the trained rows of one token table."""
        return len(self.token_rows) * self.architecture.width

    @property
    def largest_trained(self) -> int:
        model = self.architecture
        return min(model.largest_tensor, self.trained)

    @property
    def frozen_bytes(self) -> int:
        """Return the bytes that frozen weights take in a device's memory.

        A device holds the base as it is stored.
        """
        if not self.base:
            return 0
        whole_model = self.architecture.parameters
        return self.base.size * (whole_model if self.lora else self._frozen_below) // whole_model

    @property
    def packed(self) -> int:
        """Count the parameters of the base that have four bits."""
        model = self.architecture
        return model.layers * model.layer_matrices if self.lora and self.lora.base_bits == 4 else 0

    @property
    def operations_per_token(self) -> int:
        """Return the operations that training on one token takes.

        A parameter takes two on the way up, two on the way back, and two for its gradient.
        """
        whole_model = self.architecture.parameters + (self.trained if self.lora else 0)
        return 2 * (2 * whole_model - self._frozen_below + self.trained)

    @property
    def _frozen_below(self) -> int:
        model, layers = self.architecture, self.frozen_layers
        return layers and model.embedding_parameters + layers * model.layer_parameters
