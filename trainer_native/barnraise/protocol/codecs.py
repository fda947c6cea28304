"""This module defines what an encoder is told.

A decoder needs none of it, because frames describe themselves.
"""

from typing import Literal

from pydantic import Field

from barnraise.protocol.messages import Message

CodecName = Literal["rounded", "uniform", "dense", "top_k", "dct_top_k"]


class Codec(Message):
    name: CodecName
    bits: float = Field(
        gt=0,
        le=32,
        description="The number of bits to aim for, for each value. Each codec comes near it.",
    )

    def __str__(self) -> str:
        return f"{self.name}, {self.bits:.2g} {'bit' if self.bits == 1 else 'bits'} a value"


ROUNDED = Codec(name="rounded", bits=2)
USUAL: dict[CodecName, Codec] = {
    "rounded": ROUNDED,
    "uniform": Codec(name="uniform", bits=4),
    "dense": Codec(name="dense", bits=32),
    "top_k": Codec(name="top_k", bits=0.25),  # 128 of each tile's 4,096
    "dct_top_k": Codec(name="dct_top_k", bits=0.1875),  # 32 of them
}


def check_bits(name: CodecName, bits: float) -> None:
    match name:
        case "rounded":
            allowed, words = 0.5 <= bits <= 8, "from 0.5 to 8"
        case "uniform":
            allowed, words = bits in range(1, 9), "a whole number from 1 to 8"
        case "dense":
            allowed, words = bits in (16, 32), "16 or 32"
        case _:
            allowed, words = bits <= 4, "at most 4"
    if not allowed:
        raise ValueError(f"with the {name} codec, bits must be {words}. For others, set codec.")
