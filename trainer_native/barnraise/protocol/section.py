"""This module holds the base of every table in a recipe, and explains what is wrong with one."""

import difflib
from typing import Any, get_args

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

_MAX_PROBLEMS_SHOWN = 10
_MAX_QUOTE_LENGTH = 60


class Section(BaseModel):
    """A section is a table whose fields each describe, in words, what they allow."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def whole(low: int, high: int, default: Any = ..., names: AliasChoices | None = None) -> Any:
    """Return a field for an integer in a closed range."""
    return _ranged(low, high, default, f"a whole number from {low:,} to {high:,}", names)


def number(low: float, high: float, default: Any = ..., names: AliasChoices | None = None) -> Any:
    """Return a field for a real number in a closed range."""
    return _ranged(low, high, default, f"a number from {low:g} to {high:g}", names)


def _ranged(
    low: float, high: float, default: Any, description: str, names: AliasChoices | None
) -> Any:
    field = Field(default, ge=low, le=high, description=description, validation_alias=names)
    field.metadata.append(BeforeValidator(_spell_out_booleans))
    return field


def _spell_out_booleans(value: Any) -> Any:
    """Turn a boolean into text, because pydantic would otherwise read `true` as 1."""
    return str(value).lower() if isinstance(value, bool) else value


def flag(default: bool) -> Any:
    return Field(default, description="true or false")


def explain(root: type[Section], error: ValidationError) -> str:
    """Return one line for each problem, which names the key and what it allows."""
    lines = list(dict.fromkeys(_explain_one(root, problem) for problem in error.errors()))
    hidden = len(lines) - _MAX_PROBLEMS_SHOWN
    return "\n".join(lines[:_MAX_PROBLEMS_SHOWN] + ([f"And {hidden} more."] if hidden > 0 else []))


def _explain_one(root: type[Section], problem: ErrorDetails) -> str:
    section, path = _locate(root, problem["loc"])
    key = _shorten(".".join(path)) or "recipe"
    given = _shorten(repr(problem["input"]))
    match problem["type"]:
        case "extra_forbidden":
            hint = _suggest(root, section, path[-1])
            return f"{key}: unknown key.{hint} Allowed here: {', '.join(section.model_fields)}."
        case "value_error":
            return f"{key}: {problem['ctx']['error']}"
        case "union_tag_invalid":
            tag, allowed = _shorten(problem["ctx"]["tag"]), problem["ctx"]["expected_tags"]
            return f"{key}.model_type: {tag!r} is not allowed. Give one of {allowed}."
    field = _field_called(section, path[-1]) if path else None
    wanted = (field and field.description) or "a table"
    if problem["type"] == "missing":
        return f"{key}: missing. Give {wanted}."
    return f"{key}: {given} is not allowed. Give {wanted}."


def _locate(
    root: type[Section], location: tuple[int | str, ...]
) -> tuple[type[Section], list[str]]:
    """Return the section that holds the last key of a location, and the keys that lead there."""
    holder, candidates, path = root, [root], list[str]()
    for step in location:
        if isinstance(step, int):
            continue
        if len(candidates) > 1:  # pydantic puts a union's tag in the location
            candidates = [c for c in candidates if c.model_fields["model_type"].default == step]
        elif candidates:
            holder = candidates[0]
            path.append(step)
            field = _field_called(holder, step)
            candidates = _sections_in(field.annotation) if field else []
    return holder, path


def _field_called(section: type[Section], key: str) -> FieldInfo | None:
    for name, field in section.model_fields.items():
        if key == name or key in getattr(field.validation_alias, "choices", ()):
            return field
    return None


def _sections_in(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [section for part in get_args(annotation) for section in _sections_in(part)]


def _all_keys(section: type[Section], prefix: str = "") -> dict[str, str]:
    keys: dict[str, str] = {}
    for name, field in section.model_fields.items():
        for inner in _sections_in(field.annotation):
            keys = _all_keys(inner, f"{prefix}{name}.") | keys
        keys[name] = prefix + name
    return keys


def _suggest(root: type[Section], section: type[Section], key: str) -> str:
    key = key[:_MAX_QUOTE_LENGTH].lower()
    elsewhere = {k: v for k, v in _all_keys(root).items() if k not in section.model_fields}
    if key in elsewhere and not elsewhere[key].endswith(f"config.{key}"):
        return f" Did you mean {elsewhere[key]}?"
    if near := difflib.get_close_matches(key, section.model_fields, n=1):
        return f" Did you mean {near[0]}?"
    if "model_type" not in section.model_fields and (
        near := difflib.get_close_matches(key, elsewhere, n=1, cutoff=0.8)
    ):
        return f" Did you mean {elsewhere[near[0]]}?"
    return ""


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "..."
