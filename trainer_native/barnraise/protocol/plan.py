"""A recipe with nothing left open. A run keeps its plan, so new defaults never change old runs."""

from dataclasses import dataclass

from barnraise.protocol.architectures import Architecture, Llama
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.limits import MAX_LEASE_STEPS
from barnraise.protocol.messages import Message
from barnraise.protocol.methods import METHODS, Method, Pacing
from barnraise.protocol.recipe import MethodSection, Recipe, Size, TokenizerKind

_BYTES_PER_BPE_TOKEN = 3.5
_HELD_OUT = 0.05
_MAX_HELD_OUT_BYTES = 1_000_000
_USUAL_EPOCHS = 4
_USUAL_MODELS = 4
_MAX_EPOCHS = 10
_ENOUGH_STEPS = 2_400
_FEWEST_STEPS = 240
_MAX_TOKENS_PER_PARAMETER = 100
_RATE_TIMES_WIDTH = 0.192  # 3e-3 at width 64; Adam's best rate falls as one over the width.


@dataclass(frozen=True)
class Preset:
    width: int
    layers: int
    heads: int
    context: int
    tokenizer: TokenizerKind
    bpe_vocabulary: int
    suits_data_bytes: int
    """The least text for which this size is the default."""

    @property
    def config(self) -> Llama:
        return Llama(
            hidden_size=self.width,
            intermediate_size=3 * self.width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
        )


PRESETS: dict[Size, Preset] = {
    "tiny": Preset(64, 2, 2, 64, "bytes", 1_024, 0),
    "small": Preset(128, 4, 4, 128, "bytes", 2_048, 3_000_000),
    "medium": Preset(320, 6, 5, 256, "bpe", 4_096, 50_000_000),
    "large": Preset(768, 12, 12, 512, "bpe", 16_384, 2_000_000_000),
}


class Plan(Message):
    architecture: Architecture
    tokenizer: TokenizerKind
    context: int
    held_out: float
    tokens: int
    batch: int
    learning_rate: float
    seed: int
    method: MethodSection
    audited: bool

    @property
    def traits(self) -> Method:
        return METHODS[self.method.name]

    @property
    def step_tokens(self) -> int:
        return self.batch * self.context

    @property
    def models(self) -> int:
        """How many are trained apart, by a method that averages once."""
        return self.method.updates or _USUAL_MODELS

    @property
    def total_steps(self) -> int:
        """The budget in steps, over all devices."""
        return self.tokens // self.step_tokens


def make_plan(recipe: Recipe, data_bytes: int) -> Plan:
    """Choose whatever the recipe leaves out, from the model and the amount of text."""
    preset = _preset_for(recipe, data_bytes)
    config = recipe.model.config or preset.config
    tokenizer = recipe.data.tokenizer or ("bpe" if config.vocabulary > 256 else preset.tokenizer)
    context = recipe.data.context or min(preset.context, config.positions or preset.context)
    if config.positions and context > config.positions:
        raise RefusedError(
            Code.BAD_RECIPE,
            f"data.context: {context:,} is more than the {config.positions:,} positions that "
            "model.config allows. Lower the one or raise the other.",
        )
    architecture = config.fitted(256 if tokenizer == "bytes" else preset.bpe_vocabulary, context)

    step_tokens = recipe.training.batch * context
    data_tokens = data_bytes if tokenizer == "bytes" else int(data_bytes / _BYTES_PER_BPE_TOKEN)
    tokens = recipe.training.tokens or _budget(architecture.parameters, data_tokens, step_tokens)
    if tokens < step_tokens:
        raise RefusedError(
            Code.BAD_RECIPE,
            f"training.tokens: {tokens:,} is less than one step. Give at least {step_tokens:,}, "
            "which is training.batch times data.context.",
        )
    plan = Plan(
        architecture=architecture,
        tokenizer=tokenizer,
        context=context,
        held_out=recipe.data.held_out or min(_HELD_OUT, _MAX_HELD_OUT_BYTES / max(data_bytes, 1)),
        tokens=tokens - tokens % step_tokens,
        batch=recipe.training.batch,
        learning_rate=recipe.training.learning_rate or _RATE_TIMES_WIDTH / max(config.width, 64),
        seed=recipe.training.seed,
        method=recipe.method,
        audited=recipe.trust.audits and METHODS[recipe.method.name].pure,
    )
    if plan.traits.pacing == Pacing.ONCE and plan.total_steps > plan.models * MAX_LEASE_STEPS:
        raise RefusedError(
            Code.BAD_RECIPE,
            f"training.tokens: {plan.method.name} trains each of its {plan.models} models in one "
            f"lease, of at most {MAX_LEASE_STEPS:,} steps. Lower the budget, or raise "
            "training.batch or method.updates.",
        )
    return plan


def _budget(parameters: int, data_tokens: int, step_tokens: int) -> int:
    """A few passes over the text. A short text gets more, but too few to learn it by rote."""
    usual = min(_USUAL_EPOCHS * data_tokens, _MAX_TOKENS_PER_PARAMETER * parameters)
    for_short_text = min(_MAX_EPOCHS * data_tokens, _ENOUGH_STEPS * step_tokens)
    return max(usual, for_short_text, _FEWEST_STEPS * step_tokens)


def _preset_for(recipe: Recipe, data_bytes: int) -> Preset:
    """The size that was asked for, or else the largest that the config or the text suggests."""
    if recipe.model.size:
        return PRESETS[recipe.model.size]
    if config := recipe.model.config:
        fitting = [preset for preset in PRESETS.values() if preset.width <= config.width]
    else:
        fitting = [preset for preset in PRESETS.values() if preset.suits_data_bytes <= data_bytes]
    return fitting[-1] if fitting else PRESETS["tiny"]
