"""A Pillow image or a matplotlib figure, as a file."""

import io
from types import ModuleType
from typing import Any

from graphtroupe.common.importing import is_a
from graphtroupe.files.blocks import unnamed
from graphtroupe.files.file import File

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def is_picture(value: Any) -> bool:
    is_figure = hasattr(type(value), "savefig") or _is_pyplot(value)
    return is_figure or is_a(value, "PIL.Image", "Image") or _is_axes(value)


def picture_file(picture: Any) -> File:
    """Raises whatever the picture's library raises, as for an image whose file was closed."""
    saved, kind = io.BytesIO(), "png"
    if is_a(picture, "PIL.Image", "Image"):
        from PIL import ImageOps

        kind = "jpeg" if picture.format in ("JPEG", "MPO") else kind  # As a PNG, a photo is very large.
        upright = ImageOps.exif_transpose(picture)
        if upright.mode not in _PNG_MODES:
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.save(saved, kind, quality=95, compress_level=3)
    else:
        (picture.figure if _is_axes(picture) else picture).savefig(saved, format=kind)
    return unnamed(saved.getvalue(), f"image/{kind}")


def _is_pyplot(value: Any) -> bool:
    """The module itself stands for its current figure."""
    return isinstance(value, ModuleType) and value.__name__ == "matplotlib.pyplot"


def _is_axes(value: Any) -> bool:
    """What the plotting functions of pandas and seaborn return."""
    return is_a(value, "matplotlib.axes", "Axes")
