"""This module has the one rule by which deep and transparent pictures become 8-bit colour."""

from pydantic import Field

from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.messages import Message

WHITE, _GREY, _BLACK = 255, 128, 0
_LEAST_BULK_SHARE = 1 / 8
_NEARLY_WHITE, _NEARLY_BLACK = 0.85, 0.15

Range = tuple[float, float]


class Shading(Message):
    levels: Range | None = Field(
        None,
        description="The pixel values that become black and white in pictures of over 8 bits. It "
        "is null if there are no such pictures.",
    )
    only_deep: bool = Field(False, description="Whether all the pictures have over 8 bits.")
    background: int = Field(
        WHITE,
        description="The grey on which transparent pictures are put, from 0 for black to 255 for "
        "white.",
    )


class Tones(Message):
    """Tones describe what some pictures' pixels are like."""

    plain: int = Field(0, description="The number of 8-bit pictures.")
    whole: int = Field(
        0, description="The number of pictures of over 8 bits whose pixels are whole numbers."
    )
    fractional: int = Field(
        0, description="The number of pictures whose pixels are floating-point numbers."
    )
    extremes: Range | None = Field(
        None, description="The lowest and highest pixel values in the pictures of over 8 bits."
    )
    bulk: Range | None = Field(
        None,
        description="The lowest and highest pixel values in the pictures of over 8 bits, leaving "
        "out each picture's stray pixels.",
    )
    ink: Range | None = Field(
        None,
        description="The lowest and highest mean lightness of a transparent picture's content, "
        "from 0 for black to 1 for white.",
    )

    def __add__(self, other: "Tones") -> "Tones":
        return Tones(
            plain=self.plain + other.plain,
            whole=self.whole + other.whole,
            fractional=self.fractional + other.fractional,
            extremes=_spanning(self.extremes, other.extremes),
            bulk=_spanning(self.bulk, other.bulk),
            ink=_spanning(self.ink, other.ink),
        )

    def shading(self) -> Shading:
        if self.whole and self.fractional:
            raise RefusedError(
                Code.BAD_DATA,
                f"{self.whole:,} of the pictures hold whole numbers of over 8 bits, and "
                f"{self.fractional:,} hold fractions, so no one scale suits all. Save them alike.",
            )
        darkest, lightest = self.ink or (0, 0)
        ground = WHITE if lightest < _NEARLY_WHITE else _BLACK if darkest > _NEARLY_BLACK else _GREY
        only_deep = bool(self.extremes and not self.plain)
        return Shading(levels=self._levels(), only_deep=only_deep, background=ground)

    def describe(self) -> list[str]:
        shading, sentences = self.shading(), []
        if shading.levels:
            black, white = shading.levels
            sentences.append(
                f"In pictures of over 8 bits, {black:,.6g} is black and {white:,.6g} is white."
            )
        if shading.levels == self.bulk != self.extremes:
            sentences.append("The few stray pixels beyond those are clipped.")
        if self.ink:
            colour = {WHITE: "white", _GREY: "grey", _BLACK: "black"}[shading.background]
            sentences.append(f"Transparent pictures are put on {colour}.")
        return sentences

    def _levels(self) -> Range | None:
        """Return the values that become black and white, or None if no picture is deep.

        Nothing is clipped, unless a few hot pixels would leave the rest nearly black.
        """
        if not (self.extremes and self.bulk):
            return None
        (lowest, highest), (low, high) = self.extremes, self.bulk
        if 0 < high - low < _LEAST_BULK_SHARE * (highest - lowest):
            return self.bulk
        return self.extremes if highest > lowest else (lowest, lowest + max(abs(lowest), 1))


def _spanning(one: Range | None, other: Range | None) -> Range | None:
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other
