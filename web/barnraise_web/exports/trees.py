"""This module assembles a tree's folder.

The folder holds the tree's base, the weights that each expert has trained, and the router.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from barnraise.data.routes import ROUTER, TOKENIZER, Routes
from barnraise.protocol.hashing import blob_of
from barnraise.protocol.messages import Blob
from barnraise.protocol.trees import TreeFile, TreeFiles
from barnraise.protocol.wording import counted
from barnraise_web.exports.card import Attached, Card, Credited
from barnraise_web.exports.folder import BASE, route_to, routed_texts, usage_of
from barnraise_web.inference.experts.models import Expert
from barnraise_web.inference.experts.selectors import Branches, Node, admitted
from barnraise_web.runs.models import Version


@dataclass
class TreeCard(Card):
    """A tree's card gives the results and the recipe of the tree's base."""

    branches: Branches
    parts: dict[Node, Card]
    """Each node has a card of its own, and the base's card comes first."""

    library = "barnraise"

    @property
    def url(self) -> str:
        return f"{self.site_url}{self.branches.tree.get_absolute_url()}"

    @property
    def edition(self) -> str:
        return f"A tree of {counted(len(self.parts) - 1, 'expert')}"

    @property
    def introduction(self) -> str:
        return (
            f"{self.edition} on a {self.build}, from "
            f"volunteers' computers. That base is version {self.version.number} of "
            f"<{super().url}>, {self.training}. Check a copy against <{self.url}> with "
            "`barnraise verify`."
        )

    @property
    def usage(self) -> str:
        return usage_of(f"barnraise tree export {self.url} model")

    @cached_property
    def sources(self) -> list[Credited]:
        return [
            replace(source, use=f"{source.use}, for {node.name if node.parent else 'the base'}")
            for node, card in self.parts.items()
            for source in card.sources
        ]

    @cached_property
    def experts(self) -> list[Attached]:
        rows = admitted(self.branches.tree).in_bulk()
        return [
            Attached(node.name, node.parent.name, card, rows.get(node.expert, Expert()).fitness)
            for node, card in self.parts.items()
            if node.parent
        ]

    @cached_property
    def ancestry(self) -> list[Version]:
        return list(dict.fromkeys(v for card in self.parts.values() for v in card.ancestry))


def folder_of_tree(branches: Branches, site_url: str) -> TreeFiles:
    tree, nodes = branches.tree, branches.nodes
    rows = Version.objects.select_related("run__preparation").prefetch_related(
        "run__project__files"
    )
    versions, places = rows.in_bulk([n.version for n in nodes]), {n: i for i, n in enumerate(nodes)}
    files, routes = [_file(TOKENIZER, tree.run.companions[TOKENIZER], tree.pk)], []
    for node in nodes:
        name = f"expert-{node.expert}.safetensors" if node.expert else BASE
        files.append(_file(name, (version := versions[node.version]).weights, node.run))
        parent = places[node.parent] if node.parent else None
        routes.append(route_to(version.run, node.name, [name], parent))
    router = blob_of(branches.router.to_bytes())
    hashes = {file.name: file.hash for file in files} | {ROUTER: router.hash}
    index = Routes(routes=routes, base=BASE, files=hashes)
    parts = {node: Card(versions[node.version], site_url) for node in nodes}
    card = TreeCard(
        _as_a_tree(list(versions.values()), tree.base, index), site_url, branches, parts
    )
    return TreeFiles(files=files, router=router, texts=routed_texts(card, index), taint=card.taint)


def _as_a_tree(versions: list[Version], base: Version, index: Routes) -> Version:
    """Return a copy of the base's version that stands for the whole tree, and is never saved."""
    version = copy(base)
    version.hash, version.created_at = index.hash, max(each.created_at for each in versions)
    return version


def _file(name: str, blob: Blob, run: int) -> TreeFile:
    return TreeFile(name=name, hash=blob.hash, size=blob.size, run=run)
