"""What is done with scientists' and visitors' input in a child process. See `infra.children`."""

import shutil
from pathlib import Path

from barnraise.data.archives import unpack
from barnraise.data.corpus import Corpus, Prompt, build_corpus
from barnraise.data.pictures import picture_row
from barnraise.data.pretrained import Pretrained, Voice
from barnraise.data.records import Source
from barnraise.data.shards import write_shard
from barnraise.data.spelling import Speller
from barnraise.data.tokenizing import load_tokenizer
from barnraise.protocol.messages import Message
from barnraise.protocol.recipe import Recipe


class CorpusRequest(Message):
    recipe: Recipe
    sources: list[Source]
    start: Pretrained | None
    folder: Path


def make_corpus(request: CorpusRequest) -> Corpus:
    return build_corpus(request.recipe, request.sources, request.start, request.folder)


class ModelRequest(Message):
    name: str
    source: Path
    """A folder, or an archive of one."""
    commit: str = ""
    licence: str = ""
    folder: Path


def read_model(request: ModelRequest) -> Pretrained:
    from barnraise.models import fetching

    source, name = request.source, request.name
    if source.is_file():
        unpack(source, name, source := request.folder / "unpacked")
    root = fetching.model_root(source)
    fetching.needed_files(name, [path.name for path in root.iterdir()])
    fetching.read_config(root, name)
    from barnraise.models.importing import import_model  # Only now, as torch takes seconds.

    found = import_model(root, name, request.commit, request.licence, request.folder)
    shutil.rmtree(source)
    return found


class PromptRequest(Message):
    tokenizer: Path
    voice: Voice
    chat: bool
    text: str
    system: str


def spell_prompt(request: PromptRequest) -> Prompt:
    speller = Speller(load_tokenizer(request.tokenizer), request.voice)
    tokens = speller.prompt(request.text, request.chat, request.system)
    return Prompt(text=request.text, tokens=tokens)


class PictureRequest(Message):
    picture: Path
    size: int
    shard: Path


def read_picture(request: PictureRequest) -> Message:
    write_shard(request.shard, picture_row(request.picture.read_bytes(), 0, request.size)[None])
    return Message()
