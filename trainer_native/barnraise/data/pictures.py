"""A picture as a row: its class in two bytes, and then red, green and blue for each pixel."""

import io

import numpy as np
from numpy.typing import NDArray

from barnraise.data.albums import MAX_PIXELS, PICTURE_FORMATS
from barnraise.protocol.errors import Code, RefusedError

LABEL_BYTES = 2


def picture_row(content: bytes, label: int, size: int) -> NDArray[np.uint8]:
    """Turned upright, and squeezed into a square as the published model's processor does."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(content), formats=PICTURE_FORMATS) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            picture = ImageOps.exif_transpose(opened)
            if picture.mode.startswith("I;16"):  # Converting would clip it to white.
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            square = picture.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    except Image.DecompressionBombError:
        raise RefusedError(Code.BAD_DATA, f"It has over {MAX_PIXELS:,} pixels.") from None
    except (OSError, ValueError, SyntaxError):
        reason = f"It is damaged, or is not one of {', '.join(PICTURE_FORMATS)}."
        raise RefusedError(Code.BAD_DATA, reason) from None
    return np.frombuffer(label.to_bytes(LABEL_BYTES, "little") + square.tobytes(), np.uint8)


def labels_of(rows: NDArray[np.integer]) -> NDArray[np.int64]:
    return rows[:, 0].astype(np.int64) | rows[:, 1].astype(np.int64) << 8
