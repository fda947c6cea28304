"""This module gives llama.cpp a tokenizer as a list of tokens and a named way to part words."""

import json
import re
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer

from barnraise.data.records import Turn
from barnraise.data.spelling import Speller
from barnraise.models.llama_cpp.families import refuse
from barnraise.protocol.wording import END_BYTE

if TYPE_CHECKING:
    from gguf import GGUFWriter

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_MARKS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WAYS_TO_PART = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_CONTRACTIONS + r"\p{N}{1,3}" + _MARKS,): "llama-bpe",
    (_CONTRACTIONS + r"\p{N}" + _MARKS,): "qwen2",
    (_TEKKEN,): "tekken",
}
_IMPOSSIBLE_MERGE = "\xc0 \xc1"
"""llama.cpp wants at least one merge. This one never applies, as UTF-8 has neither of its bytes."""
_SPACE = "\u2581"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, speller: Speller, chats: bool) -> None:
        self.tokenizer, self.speller, self.chats = tokenizer, speller, chats
        self._table = table = json.loads(tokenizer.to_str())
        self._merges: list[list[str]] = table["model"].get("merges", [])
        self._in_bytes = any(step["type"] == "ByteLevel" for step in self._steps("pre_tokenizer"))
        self._check_kind()
        self._way_to_part = self._find_way_to_part() if self._in_bytes else "default"
        self._opening = speller.chat([Turn(role="user", content="a")])[0] if chats else speller.lead
        self.adds_lead = speller.lead is not None and self._opening == speller.lead
        """With this set, llama.cpp puts the lead token before every prompt.

        So it must be off where a chat template does not begin with that token.
        """
        # With none, llama.cpp would stop at a token of its own choice.
        self.stops = speller.trained_voice(chats).stops or tokenizer.encode(END_BYTE).ids[-1:]

    def describe(self, writer: "GGUFWriter", embeddings: int) -> None:
        tokens = [self.tokenizer.id_to_token(n) or f"<|unused-{n}|>" for n in range(embeddings)]
        writer.add_tokenizer_model("gpt2" if self._in_bytes else "llama")
        writer.add_tokenizer_pre(self._way_to_part)
        writer.add_token_list(tokens)
        writer.add_token_types(self._kinds(tokens))
        if self._in_bytes:
            writer.add_token_merges(list(map(" ".join, self._merges)) or [_IMPOSSIBLE_MERGE])
        else:  # llama.cpp makes the token of the highest score first.
            ranks = {"".join(pair): n for n, pair in reversed(list(enumerate(self._merges)))}
            writer.add_token_scores([-float(ranks.get(t, len(self._merges))) for t in tokens])
            writer.add_add_space_prefix(self._adds_space())
        self._describe_special_tokens(writer)
        if self.chats:  # Its Jinja does not know that escape, which stored runs' templates have.
            template = self.speller.voice.template
            writer.add_chat_template(template.replace(repr(END_BYTE), f"'{END_BYTE}'"))

    def _describe_special_tokens(self, writer: "GGUFWriter") -> None:
        special = self.speller.voice.special_tokens
        found = {key: self.tokenizer.token_to_id(token) for key, token in special.items()}
        ids = {key: number for key, number in found.items() if number is not None}
        end = ids.get("eos_token", self.stops[0])
        writer.add_eos_token_id(end)
        others = [number for number in self.stops if number != end]
        for add, number in zip(
            (writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False
        ):
            add(number)
        lead = self.speller.lead
        writer.add_bos_token_id(ids.get("bos_token", end) if lead is None else lead)
        writer.add_add_bos_token(self.adds_lead)
        writer.add_add_eos_token(False)
        if "pad_token" in ids:
            writer.add_pad_token_id(ids["pad_token"])
        if "unk_token" in ids:
            writer.add_unk_token_id(ids["unk_token"])

    def _kinds(self, tokens: list[str]) -> list[int]:
        from gguf import TokenType

        added = self.tokenizer.get_added_tokens_decoder()

        def kind_of(number: int, token: str) -> int:
            if number in added:
                is_hidden = added[number].special or number in self.stops
                return TokenType.CONTROL if is_hidden else TokenType.USER_DEFINED
            if self.tokenizer.id_to_token(number) is None:
                return TokenType.UNUSED
            is_byte = not self._in_bytes and _BYTE.fullmatch(token)
            return TokenType.BYTE if is_byte else TokenType.NORMAL

        return [kind_of(number, token) for number, token in enumerate(tokens)]

    def _adds_space(self) -> bool:
        """Return whether the tokenizer adds a space before text.

        llama.cpp does so after every special token or never, and a chat has several such tokens.
        """
        added = self.tokenizer.get_added_tokens_decoder()
        before = added[self._opening].content if self.chats and self._opening in added else ""
        spelt = self.tokenizer.encode(f"{before}a", add_special_tokens=False).tokens
        return any(token.startswith(_SPACE) for token in spelt)

    def _check_kind(self) -> None:
        model = self._table["model"]
        if model["type"] != "BPE" or not (self._in_bytes or model["byte_fallback"]):
            refuse("its tokenizer is not a BPE that can spell every byte")
        harmless = ("NFC",) if self._in_bytes else ("Prepend", "Replace")
        for step in self._steps("normalizer"):
            if step["type"] not in harmless:
                refuse(f"its tokenizer changes text by {step['type']}, which llama.cpp does not")

    def _find_way_to_part(self) -> str:
        if not self._merges:  # Then it does not matter where words part.
            return "gpt-2"
        rules = tuple(filter(None, map(_rule_of, self._steps("pre_tokenizer"))))
        if rules not in _WAYS_TO_PART:
            refuse("its tokenizer parts words by a rule that Barnraise cannot name to llama.cpp")
        return _WAYS_TO_PART[rules]

    def _steps(self, part: str) -> list[dict[str, Any]]:
        step = self._table[part]
        if step and step["type"] == "Sequence":
            return list(step.get("pretokenizers") or step.get("normalizers") or ())
        return [step] if step else []


def _rule_of(step: dict[str, Any]) -> str:
    if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
        return "words" if step["use_regex"] else ""
    if step["type"] == "Digits" and step["individual_digits"]:
        return "digits"
    return str(step.get("pattern", {}).get("Regex", step["type"]))
