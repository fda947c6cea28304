"""This module reads folders of pictures, where a folder's name is its pictures' class."""

import posixpath
import re
from collections.abc import Collection, Iterator

from barnraise.data.files import File
from barnraise.data.formats import Format, named_format
from barnraise.data.notes import Notes
from barnraise.data.pictures import tones_of
from barnraise.data.records import Picture
from barnraise.data.refusals import GuardError, UnclearLayoutError, quoted, refuse
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.limits import MAX_CLASSES, MAX_NAME_LENGTH
from barnraise.protocol.sources import ClassFolder, Skipped
from barnraise.protocol.wording import short_bytes

MAX_PICTURE_BYTES = 50 * 10**6
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
_BLOCK_BYTES = 256 * 1024
_BATCH = re.compile(
    r"(?:day|week|batch|plate|well|run|session|patient|subject|slide|scan|part|set|fold|site|cam"
    r"|camera|video|rep|replicate|exp|experiment|sample)(?:[-_ ]?[a-z]?\d+|[-_ ][a-z])"
    r"|\d{4}[-_.]\d\d[-_.]\d\d",
    re.IGNORECASE,
)
"""This pattern matches the names of folders that say when or where pictures were taken."""
_ANY_PICTURES = re.compile("images?|imgs?|pictures|photos|data", re.IGNORECASE)


def is_picture(file: File) -> bool:
    return named_format(file.part) is Format.PICTURE


def read_album(
    files: list[File], name: str, chosen: ClassFolder | None, notes: Notes
) -> Iterator[Picture | Skipped]:
    folders = {posixpath.dirname(file.part) for file in files if is_picture(file)}
    labels = _labels(folders, name, chosen)
    if len(set(labels.values())) > MAX_CLASSES:
        refuse(f"{name} has over {MAX_CLASSES:,} folders of pictures. Give one for each class.")
    notes.say("Read as pictures. A picture's class is the name of its folder.")
    for file in files:
        try:
            yield _picture(file, labels.get(posixpath.dirname(file.part), "").strip())
        except GuardError:
            raise
        except RefusedError as refusal:
            yield Skipped(part=file.part, line=0, reason=refusal.reason)


def _labels(folders: Collection[str], name: str, chosen: ClassFolder | None) -> dict[str, str]:
    """Return the class of the pictures in each folder, by the folder's path.

    Where two levels of a path could be the class, the owner must choose.
    """
    if len(folders) == 1:  # A class may be a source of its own.
        (folder,) = folders
        steps = _steps(folder)
        own = (_telling(steps) or steps or [posixpath.basename(name).partition(".")[0]])[-1]
        return {} if {own.lower(), posixpath.basename(folder).lower()} & SPLITS else {folder: own}
    top = posixpath.commonpath(list(folders))
    paths = {folder: steps for folder in sorted(folders) if (steps := _steps(folder[len(top) :]))}
    # Folders such as train/pets and test/pets share a level that tells no picture from another.
    while len({steps[0] for steps in paths.values()}) == 1 and min(map(len, paths.values())) > 1:
        paths = {folder: steps[1:] for folder, steps in paths.items()}
    if not chosen:
        paths = {folder: _telling(steps) for folder, steps in paths.items()}
        if nested := next((steps for steps in paths.values() if len(steps) > 1), None):
            outer, inner, whole = map(quoted, (nested[0], nested[-1], "/".join(nested)))
            raise UnclearLayoutError(
                f"{name} has folders within folders, so a picture's class could be {outer}, "
                f"{inner} or {whole}. Choose outer, inner or path for its classes.",
                question="classes",
            )
    kept = {"outer": slice(1), "inner": slice(-1, None)}.get(chosen or "path", slice(None))
    labels = {folder: "/".join(steps[kept]) for folder, steps in paths.items()}
    spellings = {label.casefold(): label for label in labels.values()}
    # Two folders that lie side by side, such as a and A, are classes that differ only in case.
    if len({folder.casefold() for folder in labels}) < len(labels):
        return labels
    return {folder: spellings[label.casefold()] for folder, label in labels.items()}


def _steps(folder: str) -> list[str]:
    return [step for step in folder.split("/") if step and step.lower() not in SPLITS]


def _telling(steps: list[str]) -> list[str]:
    """Return the folder names in a path that could name a class.

    The name of a batch, such as `day_2`, counts only where there is no other.
    """
    named = [step for step in steps if not _ANY_PICTURES.fullmatch(step)]
    return [step for step in named if not _BATCH.fullmatch(step)] or named


def _picture(file: File, label: str) -> Picture:
    if not is_picture(file):
        refuse("It lies among pictures, and is not a JPEG, PNG, WebP, BMP, GIF or TIFF.")
    if not label:
        refuse(
            "It has no class. Put it in a folder that is named after its class, and not like a "
            "split, such as train or test."
        )
    if len(label) > MAX_NAME_LENGTH or not label.replace("\xa0", " ").isprintable():
        refuse(f"Its folder needs a name of up to {MAX_NAME_LENGTH} printable characters.")
    content = bytearray()
    with file.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
            if len(content) > MAX_PICTURE_BYTES:
                refuse(f"It is over {short_bytes(MAX_PICTURE_BYTES)}. Make it smaller.")
    return Picture(file.part, 1, label, whole := bytes(content), tones_of(whole))
