"""This module writes a model's card as the Markdown that model hubs show.

Whatever people wrote is escaped, so that it stays plain text.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from barnraise.protocol.manifest import STATEMENT
from barnraise.protocol.wording import counted, printable, short_duration
from barnraise_web.exports.card import Attached, Card

_NOT_STATED = "not stated"
_NOT_MEASURED = "These weights have not been measured on the held-out data."
_OF_THE_BASE = "The results and the recipe below are the base's. Each expert's run has its own."
_ROUNDED_BASE = (
    "The results are of the adapter on the base rounded to four bits (NF4, in blocks of 64, with "
    "no double quantisation), which is what the whole model here holds. On the base as it was "
    "published, the adapter gives another model."
)
_MARKUP = re.compile(r"[!-/:-@\[-`{-~]")
_HARMLESS = re.compile(r"""[,;'"?%/]|(?<=[^\W\d])[.:](?= |$)|(?<=\w)-(?=\w)""")


def readme(card: Card) -> str:
    return "\n\n".join(filter(None, _blocks(card))) + "\n"


def _blocks(card: Card) -> Iterator[str]:
    run, plan = card.run, card.run.plan
    yield _front_matter(card)
    yield f"# {_text(run.project.name)}: {_text(run.name)}"
    yield card.taint and f"**Warning.** {_text(card.taint)}"
    yield from map(_text, re.split(r"\n\s*\n", run.project.description))
    yield card.introduction
    if origin := plan.origin:
        commit = f" at {_text(origin.commit)}" if origin.commit else ""
        licence = _text(origin.licence or _NOT_STATED)
        yield f"Its base is {_text(origin.name)}{commit}. The base's licence is {licence}."
    yield _text(card.parentage)
    yield from ("## Use", _code(card.usage, "python"))
    yield "The folder `adapter` holds the adapter alone, for `peft`." * card.has_adapter
    yield _ROUNDED_BASE * (card.has_adapter and bool(plan.blueprint.packed))
    yield from ("## Experts", _experts(card), _OF_THE_BASE) if card.experts else ()
    yield from ("## Results", _results(card))
    yield "## Data"
    yield _table(
        ["Source", "Origin", "Licence", "Records", "Tokens", "Use"],
        (
            [
                _text(source.name),
                _text(source.origin or "upload"),
                _text(source.licence or _NOT_STATED),
                f"{source.records:,}",
                f"{source.tokens:,}",
                _text(source.use),
            ]
            for source in card.sources
        ),
    )
    yield from ("## Recipe", _code(card.recipe, "toml")) if card.recipe else ()
    yield "## Compute"
    devices = counted(card.shares.devices, "device")
    yield f"{card.tokens:,} tokens on {devices}: {card.operations:.2e} operations."
    if seconds := card.version.training_seconds:
        yield f"Its run trained for {short_duration(seconds)}, not counting pauses."
    yield f"Audits have replayed {card.shares.replayed:.0%} of that work, and found it sound."
    yield "## Contributors"
    people = [[_text(p.account), f"{p.tokens:,}", f"{p.share:.2%}"] for p in card.shares.people]
    yield f"By the work that is in these weights. `{STATEMENT}` says the same, signed by the site."
    yield _table(["Account", "Tokens", "Share"], people) if people else "None yet."
    yield from ("## Citation", _code(card.bibtex, "bibtex"))


def _front_matter(card: Card) -> str:
    """Return the card's YAML front matter. Values are written as JSON, which is also YAML."""
    plan, origin = card.run.plan, card.run.plan.origin
    task = "image-classification" if plan.blueprint.classifies else "text-generation"
    keys = {"library_name": card.library, "pipeline_tag": task, "tags": ["barnraise"]}
    if origin and origin.commit:
        keys |= {"base_model": origin.name} | (
            {"license": origin.licence} if origin.licence else {}
        )
    return "\n".join(
        ["---", *(f"{key}: {json.dumps(value)}" for key, value in keys.items()), "---"]
    )


def _experts(card: Card) -> str:
    def row_for(expert: Attached) -> list[str]:
        own, fitness = expert.card, expert.fitness
        losses = [f"{fitness.loss:.4f}", f"{fitness.parent_loss:.4f}"] if fitness else ["", ""]
        origin = f"version {own.version.number} of <{own.url}>"
        origin += ", which is private" * (own.run.access_in_force == "private")
        return [_text(expert.subject), _text(expert.under), origin, own.training, *losses]

    losses = ["Loss on its data", "Its parent's, when attached"]
    return _table(["Subject", "Under", "From", "Trained", *losses], map(row_for, card.experts))


def _results(card: Card) -> str:
    if comparison := card.run.comparison:
        names = [_text(part.name) for part in comparison.parts]
        losses = [*(part.losses for part in comparison.parts), comparison.losses]
        rows = zip([*names, "This model"], losses, strict=True)
        return _table(
            ["Held-out loss on the data of", *names],
            ([name, *(f"{loss:.4f}" for loss in row)] for name, row in rows),
        )
    versions = {"Before": card.first, "The base" if card.experts else "This version": card.version}
    head = ["", "Held-out loss", *["Accuracy"] * card.run.plan.blueprint.classifies]
    measured = [
        [name, f"{v.held_out_loss:.4f}", *([f"{v.accuracy:.1%}"] if v.accuracy is not None else [])]
        for name, v in versions.items()
        if v and v.held_out_loss is not None
    ]
    blocks = [_table(head, measured)] if measured else []
    return "\n\n".join(blocks + [_NOT_MEASURED] * (card.version.held_out_loss is None))


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _text(text: str) -> str:
    line = printable(" ".join(text.split()))
    harmless = {match.start() for match in _HARMLESS.finditer(line)}
    return _MARKUP.sub(lambda mark: "\\" * (mark.start() not in harmless) + mark[0], line)


def _code(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
