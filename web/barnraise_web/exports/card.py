"""This module works out what a model's card says, for both its page and its README."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import tomli_w
from django.db.models import prefetch_related_objects

from barnraise.protocol.preview import SourcePreview
from barnraise.protocol.trees import Fitness
from barnraise.protocol.wording import short_count
from barnraise_web.credit.shares import Shares, shares_in
from barnraise_web.runs.models import Run, Version
from barnraise_web.runs.selectors.lineage import ancestry_of, taint_of

_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# BibTeX counts even escaped braces.
_TEX |= {"{": r"\textbraceleft{}", "}": r"\textbraceright{}"} | {c: f"\\{c}" for c in "&%$#_"}


@dataclass(frozen=True)
class Credited:
    name: str
    origin: str
    licence: str
    records: int
    tokens: int
    use: str


@dataclass(frozen=True)
class Attached:
    """This class describes an expert on the card of its tree."""

    subject: str
    under: str
    card: "Card"
    fitness: Fitness | None


@dataclass
class Card:
    version: Version
    site_url: str

    library: ClassVar[str] = "transformers"
    """This library loads the model."""

    @property
    def run(self) -> Run:
        return self.version.run

    @property
    def url(self) -> str:
        return f"{self.site_url}{self.run.get_absolute_url()}"

    @property
    def revision(self) -> str:
        """Return the version's name for `from_pretrained`."""
        return f"run-{self.run.pk}-version-{self.version.number}"

    @cached_property
    def taint(self) -> str:
        return taint_of(self.version)

    @cached_property
    def first(self) -> Version | None:
        """Return the version before training, or None for a blend, which has a comparison."""
        return None if self.run.is_blend else self.run.versions.get(number=0)

    @cached_property
    def sources(self) -> list[Credited]:
        """Return the sources of the run's data. A blend has the sources of its parts."""
        if not self.run.is_blend:
            prefetch_related_objects([self.run], "project__files")
            return [_credited(self.run, source) for source in self.run.preparation.sources]
        parts = [Card(part, self.site_url) for part in self.run.blended_from.order_by("run")]
        return list(
            dict.fromkeys(
                source if part.run.is_blend else replace(source, use=f"{source.use} in {part.run}")
                for part in parts
                for source in part.sources
            )
        )

    @cached_property
    def experts(self) -> list[Attached]:
        return []

    @property
    def mirroring(self) -> str:
        return f"barnraise mirror {self.url}"

    @property
    def parentage(self) -> str:
        if not (origin := self.run.forked_from):
            base = self.run.plan.origin
            return base.carried_from.sentence if base and base.carried_from else ""
        return (
            f"It goes on from version {origin.number} of run {origin.run_id}, which its results "
            "start from and its recipe's budget includes."
        )

    @property
    def build(self) -> str:
        architecture = self.run.plan.architecture
        return (
            f"{architecture.model_type} model of {short_count(architecture.parameters)} parameters"
        )

    @property
    def edition(self) -> str:
        return f"Version {self.version.number}"

    @property
    def introduction(self) -> str:
        """Return the paragraph that introduces the model, in Markdown."""
        return (
            f"A {self.build}, {self.training} on volunteers' computers. This is version "
            f"{self.version.number} of <{self.url}>. Check a copy against that run's history with "
            "`barnraise verify`."
        )

    @property
    def has_adapter(self) -> bool:
        return bool(self.run.plan.blueprint.lora)

    @property
    def training(self) -> str:
        blueprint, origin = self.run.plan.blueprint, self.run.plan.origin
        if comparison := self.run.comparison:
            return f"merged from {len(comparison.parts)} fine-tunes"
        if lora := blueprint.lora:
            return f"LoRA of rank {lora.rank}{', on a 4-bit base' * (lora.base_bits == 4)}"
        if layers := blueprint.frozen_layers:
            return f"fine-tuned above {layers} frozen layer{'s' * (layers > 1)}"
        return "fully fine-tuned" if origin else "trained from scratch"

    @property
    def tokens(self) -> int:
        """Return the tokens that the model was trained on, counting the runs that it came from."""
        return sum(_own_tokens(version) for version in self.ancestry)

    @property
    def operations(self) -> int:
        return sum(
            _own_tokens(v) * v.run.plan.blueprint.operations_per_token for v in self.ancestry
        )

    @cached_property
    def shares(self) -> Shares:
        return shares_in(self.ancestry)

    @property
    def recipe(self) -> str:
        """Return the recipe as TOML, with the site's choices for data and budget written out."""
        plan, table = self.run.plan, self.run.recipe
        if self.run.is_blend:
            return ""
        chosen = {"tokens": plan.tokens, "batch": plan.batch, "learning_rate": plan.learning_rate}
        context = {} if plan.blueprint.classifies else {"context": plan.context}
        filled = {"training": table["training"] | chosen, "data": table["data"] | context}
        # Without its access, or whoever copies it would open their own data unawares.
        filled["trust"] = {key: value for key, value in table["trust"].items() if key != "access"}
        return tomli_w.dumps(_without_blanks(table | filled))

    @property
    def bibtex(self) -> str:
        project = self.run.project
        key = re.sub(r"[^A-Za-z0-9]", "", project.slug) or "model"
        fields = {
            "title": f"{{{_tex(project.name)}: {_tex(self.run.name)}}}",
            "author": f"{{{_tex(project.owner.username)}}} and {{its volunteers on Barnraise}}",
            "year": self.version.created_at.year,
            "url": self.url,
            "note": f"{self.edition}, SHA-256 {self.version.hash[:16]}",
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        return f"@misc{{{key}{self.run.pk},\n{lines}}}"

    @property
    def usage(self) -> str:
        """Return Python code that loads the model.

        The code avoids HF_ENDPOINT, which would send the reader's hub token to this site.
        """
        plan = self.run.plan
        kind, reader = "CausalLM", "AutoTokenizer"
        if plan.blueprint.classifies:
            kind, reader = "ImageClassification", "AutoImageProcessor"
        return (
            "from huggingface_hub import snapshot_download\n"
            f"from transformers import AutoModelFor{kind}, {reader}\n\n"
            "folder = snapshot_download(\n"
            f'    "{self.run.project.path}",\n'
            f'    revision="{self.revision}",\n'
            f'    endpoint="{self.site_url.rstrip("/")}",\n'
            "    token=False,  # Or your Hugging Face token would be sent there.\n"
            ")\n"
            f"model = AutoModelFor{kind}.from_pretrained(folder)\n"
            f"{'processor' if plan.blueprint.classifies else 'tokenizer'} = "
            f"{reader}.from_pretrained(folder)"
        )

    @cached_property
    def ancestry(self) -> list[Version]:
        return ancestry_of(self.version)


def _credited(run: Run, source: SourcePreview) -> Credited:
    file = run.preparation.file_named(source.name)
    return Credited(
        source.name,
        source.origin,
        (file and file.licence) or source.licence,
        source.survey.records,
        source.tokens or source.held_out_tokens,
        "validation" if source.validation else f"{source.share:.0%} of training",
    )


def _own_tokens(version: Version) -> int:
    origin = version.run.forked_from
    return (version.steps - (origin.position.spent if origin else 0)) * version.run.plan.step_tokens


def _tex(text: str) -> str:
    return "".join(_TEX.get(character, character) for character in text)


def _without_blanks(table: dict[str, Any]) -> dict[str, Any]:
    inner = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in table.items()}
    return {key: value for key, value in inner.items() if value != []}
