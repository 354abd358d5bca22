"""Small copies of the images that came with a message."""

import base64
import io

import streamlit as st
from markupsafe import Markup
from PIL import Image

from graphtroupe.attachments import Attachment, attachments_of
from graphtroupe.display.markup import join, tag
from ui.console.bits import icon
from ui.console.turns import Turn
from ui.console.visit import Chat

_SIZE = (640, 300)


def attached(chat: Chat, turn: Turn) -> Markup:
    if not turn.attachments:
        return Markup()
    kept: dict[tuple[str, int], Markup] = st.session_state.setdefault("thumbnails", {})
    place = (chat.session.thread, turn.number)
    if place not in kept:
        asked = [message for message in chat.session.history() if message.type == "human"]
        # The message may not be stored yet, and a hand-written graph may have added or dropped some.
        if len(asked) == chat.turns:
            kept[place] = join(map(_thumbnail, attachments_of(asked[turn.number - 1])))
    return join([kept.get(place), (tag("span.gt-chip", icon("image"), name) for name in turn.attachments)])


def _thumbnail(attachment: Attachment) -> Markup:
    small = io.BytesIO()
    try:
        with Image.open(io.BytesIO(attachment.data), formats=("PNG", "JPEG")) as image:
            image.thumbnail(_SIZE)
            image.convert("RGB").save(small, "JPEG", quality=85)
    except OSError:
        return Markup()
    source = f"data:image/jpeg;base64,{base64.b64encode(small.getvalue()).decode()}"
    return tag("img", src=source, alt=attachment.name)
