"""Presets are the models that are on offer for training from scratch."""

from dataclasses import dataclass

from barnraise.protocol.architectures import Llama, Vit
from barnraise.protocol.recipe import Size, TokenizerKind


@dataclass(frozen=True)
class Preset:
    width: int
    layers: int
    heads: int
    context: int
    tokenizer: TokenizerKind
    bpe_vocabulary: int
    picture_and_patch_pixels: tuple[int, int]
    suits_characters: int
    """This size is the default only for a text of at least this many characters."""

    @property
    def language_model(self) -> Llama:
        return Llama(**self._sizes)

    @property
    def classifier(self) -> Vit:
        picture, patch = self.picture_and_patch_pixels
        return Vit(**self._sizes, image_size=picture, patch_size=patch)

    @property
    def _sizes(self) -> dict[str, int]:
        return {
            "hidden_size": self.width,
            "intermediate_size": 3 * self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
        }


PRESETS: dict[Size, Preset] = {
    "tiny": Preset(64, 2, 2, 64, "bytes", 1_024, (32, 4), 0),
    "small": Preset(128, 4, 4, 128, "bytes", 2_048, (64, 8), 3_000_000),
    "medium": Preset(320, 6, 5, 256, "bpe", 4_096, (128, 16), 50_000_000),
    "large": Preset(768, 12, 12, 512, "bpe", 16_384, (224, 16), 2_000_000_000),
}
