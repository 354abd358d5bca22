"""What travels with a message, checked on the way in. An image is put in a form that every model takes."""

import base64
import io
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from graphtroupe.errors import UsageError
from graphtroupe.files import text
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import UNKNOWN, File, block_type, extension_of
from graphtroupe.files.stored import Read

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 20 * 2**20
MAX_PRODUCED_BYTES = 100 * 2**20
MAX_PIXELS = 64_000_000
# Larger images are scaled down, because every request of the turn carries them.
MAX_SENT_BYTES = 4 * 2**20
MAX_SENT_SIDE = 8000

_SENT_AS_IS = {"PNG": ("RGB", "L", "P", "1"), "JPEG": ("RGB", "L")}  # What every provider takes.
_ORIENTATION = 0x0112
# Any image will do for "image/png", since Pillow tells them apart.
_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0": "image/png",
    rb"II\*\0|MM\0\*|....ftyp(avif|hei|mif)": "image/png",
    rb"%PDF-": "application/pdf",
    rb"RIFF....WAVE": "audio/wav",
    rb"ID3[\2-\4]": "audio/mpeg",
}


@dataclass(frozen=True)
class Attachment:
    """An image, and the name by which models and tools refer to it."""

    name: str
    mime_type: str
    data: bytes = field(repr=False)

    def block(self) -> dict[str, Any]:
        """The image as a LangChain content block."""
        return {
            "type": "image",
            "base64": base64.b64encode(self.data).decode("ascii"),
            "mime_type": self.mime_type,
            "extras": {"name": self.name},
        }


Source = str | Path | bytes | tuple[str, bytes] | Attachment | File


def load_file(source: Source) -> File:
    """A file of any kind that is fit to attach. Raises `UsageError`."""
    name, data = _named(source)
    file = source if isinstance(source, File) else File(name, data)
    sniffed = next((kind for start, kind in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    if isinstance(source, Attachment) or block_type(File(name, b"", sniffed or file.media_type)) == "image":
        image = load_attachment((name, data))
        return File(image.name, image.data, image.mime_type)
    if len(data) > MAX_BYTES:
        raise _refusal(
            file.name, f"it is larger than {MAX_BYTES // 2**20} MB. Split it, or use a smaller file."
        )
    media_type = sniffed if sniffed and file.media_type == UNKNOWN else file.media_type
    file = File(name or f"file{extension_of(sniffed or '')}", data, media_type)
    text.check(file)
    # A provider is given a PDF itself, so that type must follow the content and not the name.
    kind = text.kind_of(file)
    if (kind == "pdf") != (media_type == "application/pdf"):
        media_type = {"pdf": "application/pdf", "office": "application/vnd.ms-office"}.get(
            kind or "", "text/plain"
        )
        return File(file.name, data, media_type)
    return file


def load_attachment(source: Source) -> Attachment:
    """An upright, opaque PNG or JPEG from a path, bytes or `(name, bytes)`. Raises `UsageError`."""
    name, data = _named(source)
    mime_type, data = _prepare(name or "the image", data)
    return Attachment(name or f"image{extension_of(mime_type)}", mime_type, data)


def attachments_of(message: BaseMessage, read: Read | None = None) -> list[Attachment]:
    """The message's images, under distinct names. Their content is not checked."""
    images = (file for file in files_of(message, read) if file.media_type.startswith("image/"))
    return [Attachment(image.name, image.media_type, image.data) for image in images]


def _named(source: Source) -> tuple[str, bytes]:
    match source:
        case Attachment(name, _, data) | File(name=name, data=data) | (str(name), bytes(data)):
            pass
        case bytes(data):
            name = ""
        case str() | Path():
            name, data = Path(source).name, _read(source)
        case _:
            kind = type(source).__name__
            raise UsageError(f"An attachment is a path, bytes, (name, bytes) or a File, not {kind}.")
    return "".join(letter if letter.isprintable() else " " for letter in name).strip(), data


def _refusal(name: object, cause: str) -> UsageError:
    return UsageError(f"Cannot use {name}: {cause}")


def _read(source: str | Path) -> bytes:
    if str(source).lower().startswith(("http:", "https:")):
        raise _refusal(source, "it is a URL. Attach a file, or put the URL in the message.")
    try:
        path = Path(source).expanduser()
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):  # Opening a pipe would wait for ever.
            with path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise _refusal(source, "there is no such file. Check the path.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise _refusal(str(source)[:200], f"it cannot be read ({cause}). Check the path.") from None
    kind = "a folder" if stat.S_ISDIR(mode) else "not an ordinary file"
    raise _refusal(source, f"it is {kind}. Attach a file.")


def _prepare(name: str, data: bytes) -> tuple[str, bytes]:
    import PIL.Image

    if not data:
        raise _refusal(name, "it is empty. Save the image again.")
    if len(data) > MAX_BYTES:
        raise _refusal(name, f"it is larger than {MAX_BYTES // 2**20} MB. Use a smaller image.")
    try:
        image = PIL.Image.open(io.BytesIO(data), formats=text.IMAGE_FORMATS)
        if image.width * image.height > MAX_PIXELS:  # Known from the header, before any is decoded.
            raise PIL.Image.DecompressionBombError
        image.load()
        if (
            image.mode in _SENT_AS_IS.get(image.format or "", ())
            and not image.has_transparency_data
            and image.getexif().get(_ORIENTATION, 1) == 1
            and len(data) <= MAX_SENT_BYTES
            and max(image.size) <= MAX_SENT_SIDE
        ):
            return f"image/{image.format}".lower(), data
        return _encode(_flatten(image), photo=image.format in ("JPEG", "MPO"))
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        cause = f"it has more than {MAX_PIXELS // 10**6} million pixels. Scale it down."
    except PIL.UnidentifiedImageError:
        cause = "it is not an image, or is damaged. Use PNG, JPEG, WebP, GIF, BMP, TIFF or AVIF."
        if data[4:11] in (b"ftyphei", b"ftypmif"):
            cause = "it is a HEIC photo, which cannot be read. Export it as JPEG."
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = f"the image is damaged ({error}). Save it again."
    raise _refusal(name, cause)


def _flatten(image: "Image") -> "Image":
    """The first frame as a viewer shows it, in RGB."""
    from PIL import Image, ImageOps, ImageStat

    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Converting alone would clip nearly every shade to white.
        image = image.convert("I").point(lambda shade: shade / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    shades = ImageStat.Stat(image.convert("L"), alpha)
    all_pale = shades.count[0] and shades.extrema[0][0] > 200  # White lettering would vanish on white.
    page = Image.new("RGB", image.size, "black" if all_pale else "white")
    page.paste(image, mask=alpha)
    return page


def _encode(image: "Image", *, photo: bool) -> tuple[str, bytes]:
    image.thumbnail((MAX_SENT_SIDE, MAX_SENT_SIDE))
    image.info.clear()  # A CMYK colour profile, for one, no longer fits.
    while True:
        buffer = io.BytesIO()
        image.save(buffer, "JPEG" if photo else "PNG", quality=90, compress_level=3)
        if buffer.tell() <= MAX_SENT_BYTES:
            return "image/jpeg" if photo else "image/png", buffer.getvalue()
        if photo:
            side = int(max(image.size) * 0.9 * (MAX_SENT_BYTES / buffer.tell()) ** 0.5)
            image.thumbnail((side, side))
        photo = True
