"""A recipe as a scientist writes it. `plan.py` fills in what it leaves out."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator

from barnraise.protocol import limits
from barnraise.protocol.architectures import Architecture
from barnraise.protocol.codecs import ROUNDED, CodecName, check_bits
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Name
from barnraise.protocol.methods import METHODS, Pacing
from barnraise.protocol.section import Section, explain, flag, number, whole
from barnraise.protocol.work import MethodName

Size = Literal["tiny", "small", "medium", "large"]
TokenizerKind = Literal["bytes", "bpe"]
Access = Literal["open", "invited", "private"]
_Path = Annotated[str, StringConstraints(min_length=1, max_length=4_096, pattern=r"^[^\x00]*$")]


class ModelSection(Section):
    size: Size | None = Field(None, description="one of tiny, small, medium, large")
    config: Architecture | None = Field(None, description="a table of Hugging Face config keys")

    @model_validator(mode="after")
    def _one_way_only(self) -> Self:
        if self.size and self.config:
            raise ValueError("give either size or config, not both.")
        return self


class DataSection(Section):
    files: list[_Path] = Field(
        min_length=1,
        max_length=limits.MAX_FILES,
        description=f'a list of 1 to {limits.MAX_FILES:,} text files, such as ["book.txt"]',
    )
    tokenizer: TokenizerKind | None = Field(None, description="bytes or bpe")
    context: int | None = whole(8, limits.MAX_CONTEXT, None)
    held_out: float | None = number(0.0001, 0.5, None)

    @field_validator("files", mode="before")
    @classmethod
    def _accept_one_file(cls, files: Any) -> Any:
        return [files] if isinstance(files, str) else files


class TrainingSection(Section):
    tokens: int | None = whole(1, 10**14, None)
    batch: int = whole(1, limits.MAX_BATCH, 8)
    learning_rate: float | None = number(1e-7, 0.1, None)
    seed: int = whole(0, 2**32 - 1, 0)


class MethodSection(Section):
    name: MethodName = Field("default", description=f"one of {', '.join(METHODS)}")
    lease_steps: int | None = whole(1, limits.MAX_LEASE_STEPS, None)
    updates: int | None = whole(1, limits.MAX_MERGE, None)
    codec: CodecName | None = Field(None, description=f"one of {', '.join(get_args(CodecName))}")
    bits: float | None = number(0.05, 32, None)
    outer_rate: float | None = number(0.01, 10, None)
    outer_momentum: float | None = number(0, 0.99, None)
    overlap: bool | None = Field(None, description="true or false")

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        method = METHODS[self.name]
        if self.overlap and method.overlap == "never":
            raise ValueError(f"{self.name} cannot overlap. Leave out overlap.")
        if self.outer_momentum and method.outer_momentum == 0:
            raise ValueError(f"{self.name} has no outer momentum. Leave out outer_momentum.")
        if self.lease_steps and method.pacing == Pacing.ONCE:
            raise ValueError(f"{self.name} divides the budget by updates. Leave out lease_steps.")
        if self.bits is not None:
            check_bits(self.codec or (method.update_codec or ROUNDED).name, self.bits)
        return self


class TrustSection(Section):
    access: Access = Field("open", description=f"one of {', '.join(get_args(Access))}")
    audits: bool = flag(True)


class Recipe(Section):
    name: Name | None = Field(
        None, description=f"one line of 1 to {limits.MAX_NAME_LENGTH} characters"
    )
    model: ModelSection = ModelSection()
    data: DataSection = Field(description='a [data] table with files = ["book.txt"]')
    training: TrainingSection = TrainingSection()
    method: MethodSection = MethodSection()
    trust: TrustSection = TrustSection()

    @field_validator("method", mode="before")
    @classmethod
    def _accept_a_bare_name(cls, method: Any) -> Any:
        return {"name": method} if isinstance(method, str) else method


def parse_recipe(table: object) -> Recipe:
    """Validate a recipe, or refuse it with a line for each key at fault."""
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise RefusedError(Code.BAD_RECIPE, explain(Recipe, error)) from None
