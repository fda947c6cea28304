"""This module turns a picture into a row.

The row holds the picture's class in two bytes, and then red, green and blue for each pixel.
Pictures of more than 8 bits, and transparent ones, are shaded by one rule for their whole data set.
"""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from barnraise.data.refusals import refuse
from barnraise.protocol.errors import RefusedError
from barnraise.protocol.shading import WHITE, Shading, Tones

if TYPE_CHECKING:
    from PIL.Image import Image

LABEL_BYTES = 2
MAX_PIXELS = 64 * 10**6
PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_STRAY_SHARE = 0.001
_NO_DATA = (-9_999, -32_768, float(np.finfo(np.float32).min))
"""Maps mark gaps with these values, beside which all real values would have one shade."""
_MAX_FRAMES_LOOKED_AT = 3
_THUMBNAIL_SIDE = 128
_OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if np.little_endian else ";16L"}

Values = NDArray[np.float32]


def tones_of(content: bytes) -> Tones:
    """Return a picture's tones, or refuse a picture that cannot be read.

    An ordinary picture is only checked, and not decoded.
    """
    with _opened(content) as picture:
        _require_one_frame(picture)
        if _is_deep(picture):
            return _deep_tones(_deep_values(content)[0], fractional=picture.mode == "F")
        if picture.has_transparency_data:
            return _clear_tones(picture)
    with _opened(content) as picture:
        picture.verify()
    return Tones(plain=1)


def picture_row(content: bytes, label: int, size: int, shading: Shading) -> NDArray[np.uint8]:
    """Return a picture and its label as a row.

    The picture is turned upright, and squeezed into a square as the published model's processor
    does.
    """
    from PIL import Image, ImageOps

    with _opened(content) as opened:
        picture = (
            _in_eight_bits(content, shading, fractional=opened.mode == "F")
            if _is_deep(opened)
            else ImageOps.exif_transpose(opened)
        )
        if picture.has_transparency_data:
            ground = Image.new("RGBA", picture.size, (*3 * [shading.background], WHITE))
            picture = Image.alpha_composite(ground, picture.convert("RGBA"))
        square = picture.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return np.frombuffer(label.to_bytes(LABEL_BYTES, "little") + square.tobytes(), np.uint8)


def labels_of(rows: NDArray[np.integer]) -> NDArray[np.int64]:
    return rows[:, 0].astype(np.int64) | rows[:, 1].astype(np.int64) << 8


def thumbnail(row: NDArray[np.uint8], size: int) -> str:
    """Return a row's picture as a small PNG in base64."""
    from PIL import Image

    picture = Image.fromarray(row[LABEL_BYTES:].reshape(size, size, -1))
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


@contextmanager
def _opened(content: bytes) -> Iterator["Image"]:
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=PICTURE_FORMATS) as picture,
        ):
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except RefusedError:
        raise
    except Image.DecompressionBombError:
        refuse(f"It has over {MAX_PIXELS:,} pixels. Make it smaller.")
    except Exception:  # Pillow's decoders raise errors of every kind.
        refuse(
            f"It is damaged, or is not one of {', '.join(PICTURE_FORMATS)}. A TIFF may be grey in "
            "up to 32 bits, or in colour of up to 16."
        )


def _require_one_frame(picture: "Image") -> None:
    """Refuse a picture that is a stack of frames.

    A camera's second view and a scan's smaller copies are allowed, since they add nothing.
    """
    frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
    size = picture.size
    for frame in range(1, min(frames, _MAX_FRAMES_LOOKED_AT)):
        picture.seek(frame)
        if picture.size == size:
            refuse(f"It holds {frames:,} frames. Save those that matter as pictures of their own.")
    if frames > 1:
        picture.seek(0)


def _raw_modes(picture: "Image") -> list[str]:
    """Return each tile's raw mode, which says how its bytes lie in the file."""
    arguments = (tile.args for tile in getattr(picture, "tile", ()))
    return [str(given[0] if isinstance(given, tuple) else given) for given in arguments]


def _is_deep(picture: "Image") -> bool:
    grey = picture.mode == "F" or picture.mode.startswith("I")
    return grey or any(mode.endswith(tuple(_OTHER_BYTE)) for mode in _raw_modes(picture))


def _deep_values(content: bytes) -> tuple[Values, NDArray[np.uint8] | None]:
    """Return the values of a picture of more than 8 bits, turned upright, and its alpha or None.

    The values have the shape [height, width] or [height, width, colours].
    """
    from PIL import ImageOps

    with _opened(content) as picture:
        values = np.asarray(ImageOps.exif_transpose(picture))
    if values.ndim == 2:
        return values.astype(np.float32), None
    # Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it gives the low.
    with _opened(content) as picture:
        tiles = picture.tile  # type: ignore[attr-defined]
        for number, (tile, mode) in enumerate(zip(tiles, _raw_modes(picture), strict=True)):
            other = mode[:-4] + _OTHER_BYTE[mode[-4:]]
            tiles[number] = tile._replace(
                args=other if isinstance(tile.args, str) else (other, *tile.args[1:])
            )
        low = np.asarray(ImageOps.exif_transpose(picture))
    colours = 256 * values[..., :3].astype(np.float32) + low[..., :3]
    return colours, values[..., 3] if picture.mode == "RGBA" else None


def _in_eight_bits(content: bytes, shading: Shading, fractional: bool) -> "Image":
    from PIL import Image

    values, alpha = _deep_values(content)
    black, white = shading.levels or (0, 1 if fractional else 2**16 - 1)
    shares = np.nan_to_num((values - black) / (white - black)).clip(0, 1)
    picture = Image.fromarray(np.rint(WHITE * shares).astype(np.uint8))
    if alpha is not None:
        picture.putalpha(Image.fromarray(alpha))
    return picture


def _deep_tones(values: Values, fractional: bool) -> Tones:
    if not len(values := values[np.isfinite(values) & ~np.isin(values, _NO_DATA)]):
        refuse("None of its pixels is a number.")
    shares = [0, _STRAY_SHARE, 1 - _STRAY_SHARE, 1]
    lowest, low, high, highest = np.quantile(values, shares, method="nearest").tolist()
    return Tones(
        whole=int(not fractional),
        fractional=int(fractional),
        extremes=(lowest, highest),
        bulk=(low, high),
    )


def _clear_tones(picture: "Image") -> Tones:
    grey, alpha = (np.asarray(band) for band in picture.convert("RGBA").convert("LA").split())
    if alpha.min() == WHITE or not alpha.any():
        return Tones(plain=1)
    lightness = float(np.average(grey, weights=alpha)) / WHITE
    return Tones(plain=1, ink=(lightness, lightness))
