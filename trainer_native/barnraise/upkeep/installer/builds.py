"""This module chooses the build of torch that suits a machine's cards.

The tables follow the support matrix of the release in `TORCH_VERSION`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from barnraise.protocol.errors import BarnraiseError
from barnraise.upkeep.installer.cards import Card

TORCH_VERSION = "2.13.0"
BUILD_VARIABLE = "BARNRAISE_TORCH"
AUTO = "auto"

_BUILDS = {
    "Linux": ("cu130", "cu126", "rocm7.2", "xpu", "cpu"),
    "Windows": ("cu130", "cu126", "xpu", "cpu"),
    "Darwin": ("mps",),
}
_ON_PYPI = {"Linux": "cu130", "Windows": "cpu", "Darwin": "mps"}
_CUDA = {"cu130": (580, 7.5, 99.0), "cu126": (528, 5.0, 9.9)}
"""Each CUDA build has its oldest driver here, and its lowest and highest compute capability."""
_ROCM_TARGETS = {
    *("gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030"),
    *("gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200", "gfx1201"),
}
_MAKERS = ("nvidia", "amd", "intel", "apple")


@dataclass(frozen=True)
class Build:
    name: str
    system: str

    @property
    def on_pypi(self) -> bool:
        return _ON_PYPI[self.system] == self.name

    @property
    def requirement(self) -> str:
        """Return the pip requirement for exactly this build.

        A plain version needs ===, because with == it would also match every other build of it.
        """
        exactly = f"==={TORCH_VERSION}" if self.on_pypi else f"=={TORCH_VERSION}+{self.name}"
        return f"torch{exactly}"


def choose_build(cards: Sequence[Card], system: str, asked: str = AUTO) -> Build:
    """Return the build that was asked for, or else the one that suits the cards.

    One torch drives only one maker's cards, so this takes the first maker whose cards can be
    driven, and the build that drives most of them.
    """
    offered = _BUILDS[system]
    if asked != AUTO:
        if asked not in offered:
            raise BarnraiseError(
                f"{BUILD_VARIABLE} is {asked!r}. Give one of {', '.join((AUTO, *offered))}."
            )
        return Build(asked, system)
    for maker in _MAKERS:
        able = [name for card in cards if card.maker == maker for name in builds_for(card, system)]
        if able:
            return Build(max(offered, key=able.count), system)
    return Build(offered[-1], system)


def builds_for(card: Card, system: str) -> list[str]:
    if card.maker == "nvidia":
        return [
            name
            for name, (driver, lowest, highest) in _CUDA.items()
            if card.driver >= driver and lowest <= card.capability <= highest
        ]
    if card.maker == "amd":
        return ["rocm7.2"] if system == "Linux" and card.target in _ROCM_TARGETS else []
    return ["xpu" if card.maker == "intel" else "mps"]


def obstacle(card: Card) -> tuple[str, str]:
    """Return the reason why no build drives the card, and the remedy."""
    if card.maker == "nvidia" and (not card.driver or card.capability >= _CUDA["cu126"][1]):
        cause = f"has driver {card.driver}, which is too old" if card.driver else "has no driver"
        return (
            f"The {card.name} {cause}.",
            f"Install NVIDIA's driver {_CUDA['cu130'][0]} or newer, then run `barnraise update`.",
        )
    return f"torch has no build for the {card.name} here.", "The processor can still help."
