import base64
import io
import os
import random

import pytest
from langchain_core.messages import HumanMessage
from PIL import Image

from graphtroupe.attachments import MAX_BYTES, MAX_SENT_BYTES, Attachment, attachments_of, load_attachment
from graphtroupe.errors import UsageError

RED = Image.new("RGB", (40, 20), "red")


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def shown(data):
    attachment = load_attachment(data)
    image = Image.open(io.BytesIO(attachment.data))
    assert attachment.mime_type == f"image/{image.format.lower()}" in ("image/png", "image/jpeg")
    assert not image.has_transparency_data
    return image.convert("RGB")


PNG = saved(RED)
ENCODED = base64.b64encode(PNG).decode()


def test_a_clean_image_is_kept_as_it_is_whatever_its_extension(tmp_path):
    path = tmp_path / "照片 1.jpg"
    path.write_bytes(PNG)
    wanted = Attachment("照片 1.jpg", "image/png", PNG)
    assert [load_attachment(one) for one in (path, str(path), (path.name, PNG), wanted)] == [wanted] * 4
    assert load_attachment(PNG).name == "image.png"
    assert load_attachment(("a\nb.png", PNG)).name == "a b.png"


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "CMYK"), ("WEBP", "RGBA"), ("GIF", "P"), ("BMP", "RGB"), ("TIFF", "CMYK"), ("AVIF", "RGB")],
)
def test_other_formats_keep_their_look(kind, mode):
    assert shown(saved(RED.convert(mode), kind)).getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=6)


def test_a_sideways_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert shown(saved(RED, "JPEG", exif=exif)).size == (20, 40)


def test_sixteen_bit_grey_stays_grey():
    assert shown(saved(Image.new("I;16", (4, 4), 0x8000))).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(("ink", "page"), [("black", (255, 255, 255)), ("white", (0, 0, 0))])
def test_lettering_on_nothing_gets_a_page_that_shows_it(ink, page):
    image = Image.new("RGBA", (4, 4))
    image.paste(ink, (0, 0, 2, 2))
    assert shown(saved(image)).getpixel((3, 3)) == page


def test_large_images_are_made_small_enough_to_send():
    noise = Image.frombytes("RGB", (1300, 1300), random.Random(1).randbytes(1300 * 1300 * 3))
    assert len(load_attachment(saved(noise, "BMP")).data) <= MAX_SENT_BYTES
    assert shown(saved(Image.new("L", (16000, 20)))).size == (8000, 10)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"%PDF-1.7", "not an image"),
        (lambda: saved(RED, "EPS"), "not an image"),
        (lambda: PNG[:-30], "damaged"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(20), "HEIC"),
        (lambda: PNG + bytes(MAX_BYTES), "larger than 20 MB"),
        (lambda: saved(Image.new("1", (8100, 8100))), "64 million pixels"),
    ],
)
def test_bad_content_is_refused_by_name_and_cause(make, cause):
    with pytest.raises(UsageError, match=f"Cannot use x.png: .*{cause}"):
        load_attachment(("x.png", make()))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("gone.png", "no such file"),
        (".", "a folder"),
        ("https://a.test/b", "URL"),
        ("a\0", "read"),
        (7, "int"),
    ],
)
def test_bad_sources(source, cause):
    with pytest.raises(UsageError, match=cause):
        load_attachment(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_opened():
    os.mkfifo("pipe")
    with pytest.raises(UsageError, match="not an ordinary file"):
        load_attachment("pipe")


def test_damage_anywhere_gives_an_image_or_a_refusal():
    rng, refused = random.Random(5), 0
    for kind in ("PNG", "JPEG", "GIF", "WEBP") * 50:
        data = bytearray(saved(RED, kind))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            shown(bytes(data))
        except UsageError:
            refused += 1
    assert 0 < refused < 200


def test_blocks_come_back_under_distinct_names():
    one = load_attachment(("a.png", PNG))
    found = attachments_of(HumanMessage([{"type": "text", "text": "Hi"}, one.block(), one.block()]))
    assert found == [one, Attachment("a-2.png", "image/png", PNG)]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "image_url", "image_url": f"data:image/png;base64,{ENCODED}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"type": "image", "mimeType": "image/png", "data": ENCODED.rstrip("=")},
    ],
)
def test_other_clients_blocks_are_found(block):
    assert attachments_of(HumanMessage([block])) == [Attachment("image-1.png", "image/png", PNG)]


def test_links_documents_and_broken_blocks_are_not_attachments():
    blocks = [
        {"type": "image", "url": "https://a.test/b.png"},
        {"type": "file", "mime_type": "application/pdf", "base64": ENCODED},
        {"type": "image", "mime_type": "image/png", "base64": 7},
        "text",
    ]
    assert attachments_of(HumanMessage(blocks)) == attachments_of(HumanMessage("text")) == []
