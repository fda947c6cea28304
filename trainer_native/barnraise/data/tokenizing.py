"""This module makes the `bytes` and `bpe` tokenizers.

Both are ordinary Hugging Face `tokenizer.json` files.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

END, PADDING = "<|endoftext|>", "<|pad|>"

_BYTE_VALUES = 256
_SPARE_BYTES = {PADDING: 0xFE, END: 0xFF}
"""UTF-8 never uses these bytes, so the special tokens take their ids, and 256 tokens are enough."""
_CHUNK_CHARACTERS = 16 * 1024


def bytes_tokenizer() -> Tokenizer:
    """Return a tokenizer in which each id, but for the special tokens', is a byte of UTF-8."""
    # The byte-level alphabet spells visible bytes as themselves, and the rest from U+0100 on.
    alphabet = set(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = iter(sorted(symbol for symbol in alphabet if ord(symbol) >= _BYTE_VALUES))
    vocabulary = {
        chr(byte) if chr(byte) in alphabet else next(stand_ins): byte
        for byte in range(_BYTE_VALUES)
        if byte not in _SPARE_BYTES.values()
    }
    tokenizer = _byte_level(models.BPE(vocabulary | _SPARE_BYTES, []), split_words=False)
    tokenizer.add_special_tokens([END, PADDING])
    return tokenizer


def train_bpe(text: Iterable[str], vocabulary: int) -> Tokenizer:
    tokenizer = _byte_level(models.BPE(), split_words=True)
    alphabet = set(pre_tokenizers.ByteLevel.alphabet()) - set(map(chr, _SPARE_BYTES.values()))
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=2,
        max_token_length=32,
        initial_alphabet=sorted(alphabet),
        special_tokens=[END, PADDING],
        show_progress=False,
    )
    tokenizer.train_from_iterator((chunk for piece in text for chunk in _chunks(piece)), trainer)
    return tokenizer


def load_tokenizer(path: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def encode_bytes(text: str) -> NDArray[np.uint32]:
    """Return the tokens that `bytes_tokenizer` would give, a hundred times faster."""
    spelt = text.encode()
    for token, byte in _SPARE_BYTES.items():
        spelt = spelt.replace(token.encode(), bytes([byte]))
    return np.frombuffer(spelt, dtype=np.uint8).astype(np.uint32)


def encode(tokenizer: Tokenizer, text: str) -> NDArray[np.uint32]:
    encodings = tokenizer.encode_batch_fast(list(_chunks(text)), add_special_tokens=False)
    return np.array([token for encoding in encodings for token in encoding.ids], dtype=np.uint32)


def _chunks(text: str) -> Iterator[str]:
    """Yield short stretches of a text for the tokenizer's threads.

    Each is cut before a space if it can be, since words part there anyway.
    """
    start = 0
    while start < len(text):
        end = start + _CHUNK_CHARACTERS
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield text[start:end]
        start = end


def _byte_level(model: models.Model, split_words: bool) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=split_words
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
