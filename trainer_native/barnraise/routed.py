"""This module runs a downloaded model of paths or tree of experts.

The names here are public: see docs/python.md.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from barnraise.client.folders import file_in
from barnraise.data.routes import ROUTER, ROUTES, TOKENIZER, Route, Routes
from barnraise.data.routing import Router
from barnraise.data.spelling import Speller
from barnraise.data.tokenizing import load_tokenizer
from barnraise.models.assembling import assemble_in_float32, stores_transposed
from barnraise.models.building import Model
from barnraise.models.four_bit import pack_base
from barnraise.models.tensor_files import TensorFile
from barnraise.models.weights import load_into
from barnraise.protocol.errors import Code, RefusedError
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.limits import MAX_CONTEXT
from barnraise.protocol.messages import Blob
from barnraise.protocol.work import Writing
from barnraise.training.modules import joined
from barnraise.training.writing import write

__all__ = ["RoutedModel"]


class RoutedModel:
    """A routed model answers each prompt with the path or expert that its router chooses.

    It holds one of them in memory at a time, and checks each file as it reads it.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        try:
            self._index = Routes.model_validate_json((self._folder / ROUTES).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            raise RefusedError(
                Code.BAD_DATA,
                f"{folder} has no {ROUTES} that this version reads. Export a run of paths, or a "
                "tree, into it. One path or expert loads with from_pretrained.",
            ) from None
        self._router = Router.from_bytes(self._file(ROUTER).read_bytes())
        self._tokenizer = load_tokenizer(path := self._file(TOKENIZER))
        self._tokenizer_blob = Blob(hash=self._index.files[TOKENIZER], size=path.stat().st_size)
        self._spellers: dict[str, Speller] = {}
        self._held: tuple[str, Model] | None = None

    def names(self) -> list[str]:
        return [route.name for route in self._index.routes]

    def route(self, prompt: str) -> list[str]:
        """Return the names that lead to the model which answers the prompt.

        They are one path, or a tree's base and then its experts.
        """
        routes, tokens = self._index.routes, self._tokenizer.encode(prompt).ids
        if all(route.parent is None for route in routes):  # Paths got their rows as spelt.
            tokens = self._spelt(prompt, routes[0])
        way = [routes[self._router.route_prompt(tokens)]]
        while (parent := way[0].parent) is not None and len(way) < len(routes):
            way.insert(0, routes[parent])
        return [route.name for route in way]

    def model(self, name: str) -> Model:
        """Return the named path or expert as a `transformers` model."""
        if not (self._held and self._held[0] == name):
            self._held = None
            self._held = name, self._build(self._named(name))
        return self._held[1]

    def generate(
        self, prompt: str, tokens: int = 100, temperature: float = 0, seed: int = 0
    ) -> str:
        """Return a chat model's answer to the prompt, or any other model's continuation of it."""
        if not (1 <= tokens <= MAX_CONTEXT and temperature >= 0):
            reason = f"Give 1 to {MAX_CONTEXT:,} tokens, and a temperature of 0 or more."
            raise RefusedError(Code.INVALID, reason)
        route = self._named(self.route(prompt)[-1])
        task = Writing(
            tokenizer=self._tokenizer_blob,
            prompts=[self._spelt(prompt, route)],
            stops=self._speller(route).trained_voice(route.chats).stops,
            temperature=temperature,
            tokens=tokens,
            seed=seed % 2**32,
        )
        return write(self.model(route.name), self._tokenizer, route.context, task)[0]

    def _spelt(self, prompt: str, route: Route) -> list[int]:
        return self._speller(route).prompt(prompt, route.chats)

    def _speller(self, route: Route) -> Speller:
        if (voice := route.voice.model_dump_json()) not in self._spellers:
            self._spellers[voice] = Speller(load_tokenizer(self._file(TOKENIZER)), route.voice)
        return self._spellers[voice]

    def _named(self, name: str) -> Route:
        for route in self._index.routes:
            if route.name.lower() == name.lower():
                return route
        raise RefusedError(Code.NOT_FOUND, f"The model has no {name!r}. names() lists what it has.")

    def _build(self, route: Route) -> Model:
        blueprint, architecture = route.blueprint, route.blueprint.architecture
        with TemporaryDirectory() as scratch:
            base = self._file(self._index.base or "") if blueprint.base else Path()
            if blueprint.lora and blueprint.lora.base_bits == 4:
                packed, transposed = Path(scratch, "packed"), stores_transposed(architecture)
                pack_base(TensorFile(base), architecture.linears, transposed, packed)
                base = packed
            model = assemble_in_float32(blueprint, lambda _: base)
        load_into(model, joined([self._file(name) for name in route.weights]))
        return model

    def _file(self, name: str) -> Path:
        path = file_in(self._folder, name)
        if not path.is_file() or blob_of(path).hash != self._index.files.get(name):
            raise RefusedError(Code.BAD_DATA, f"{path} is missing or damaged. Export it again.")
        return path
