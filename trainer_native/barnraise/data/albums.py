"""Folders of pictures, in which a folder's name is the class of the pictures in it."""

import io
import posixpath
import warnings
from collections.abc import Iterator

from barnraise.data.files import File
from barnraise.data.formats import Format, named_format
from barnraise.data.notes import Notes
from barnraise.data.records import Picture
from barnraise.data.refusals import RowError, refuse
from barnraise.protocol.limits import MAX_CLASSES, MAX_NAME_LENGTH
from barnraise.protocol.sources import Skipped
from barnraise.protocol.wording import short_bytes

MAX_PICTURE_BYTES = 50 * 10**6
MAX_PIXELS = 64 * 10**6
PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
_BLOCK_BYTES = 256 * 1024


def is_picture(file: File) -> bool:
    return named_format(file.part) is Format.PICTURE


def read_album(files: list[File], name: str, notes: Notes) -> Iterator[Picture | Skipped]:
    folders = {posixpath.dirname(file.part) for file in files if is_picture(file)}
    if len(folders) == 1:  # A class may be a source of its own.
        labels = {folder: posixpath.basename(folder) or _stem(name) for folder in folders}
    else:
        top = posixpath.commonpath(list(folders))
        labels = {folder: posixpath.basename(folder) for folder in folders - {top}}
    labels = {folder: label for folder, label in labels.items() if label.lower() not in SPLITS}
    if len(set(labels.values())) > MAX_CLASSES:
        refuse(f"{name} has over {MAX_CLASSES:,} folders of pictures. Give one for each class.")
    notes.say("Read as pictures. A picture's class is the name of its folder.")
    for file in files:
        try:
            yield _picture(file, labels.get(posixpath.dirname(file.part), "").strip())
        except RowError as error:
            yield Skipped(part=file.part, line=0, reason=str(error))


def _stem(name: str) -> str:
    return posixpath.basename(name).partition(".")[0]


def _picture(file: File, label: str) -> Picture:
    if not is_picture(file):
        raise RowError("It lies among pictures, and is not a JPEG, PNG, WebP, BMP, GIF or TIFF.")
    if not label:
        raise RowError("It has no class. Put it in a folder that is named after its class.")
    if len(label) > MAX_NAME_LENGTH or not label.replace("\xa0", " ").isprintable():
        raise RowError(f"Its folder needs a name of up to {MAX_NAME_LENGTH} printable characters.")
    content = bytearray()
    with file.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            content += block
            if len(content) > MAX_PICTURE_BYTES:
                raise RowError(f"It is over {short_bytes(MAX_PICTURE_BYTES)}. Make it smaller.")
    _verify(content)
    return Picture(file.part, 1, label, bytes(content))


def _verify(content: bytearray) -> None:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Image.open(io.BytesIO(content), formats=PICTURE_FORMATS)
            fits = picture.width * picture.height <= MAX_PIXELS
            picture.verify()
    except Image.DecompressionBombError:
        fits = False
    except Exception:  # Pillow's decoders raise errors of every kind.
        raise RowError("It is damaged, or is not a picture.") from None
    if not fits:
        raise RowError(f"It has over {MAX_PIXELS:,} pixels. Make it smaller.")
