"""What a server refuses before it stores anything."""

import base64
import io

import PIL.Image
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe.errors import UsageError
from graphtroupe.server.policy import clean_input, clean_update
from tests.cluster.runs import ask
from tests.cluster.teams import by_hand, relay

URL = "http://127.0.0.1/a.png"


def inline_image():
    file = io.BytesIO()
    PIL.Image.new("RGB", (2, 2)).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


INLINE = inline_image()


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "image_url", "image_url": "private.png"},
        {"type": "image", "source": {"type": "url", "url": URL}},
        {"type": "image", "base64": "AAAA", "mime_type": "image/png", "url": URL},
        {"type": "audio", "source_type": "url", "url": URL},
        {"type": "media", "file_uri": "files/theirs"},
        {"type": "file", "file": {"file_id": "theirs"}},
    ],
)
@pytest.mark.parametrize("graph", [by_hand, relay])
def test_an_attachment_that_would_be_fetched_is_refused(graph, block):
    with pytest.raises(UsageError, match="as base64"):
        clean_input(graph, ask([block]), first_turn=True)


def test_inline_attachments_and_urls_in_text_pass():
    content = [
        URL,
        {"type": "text", "text": URL},
        {"type": "image_url", "image_url": {"url": INLINE}},
        {"type": "file", "base64": "AAAA", "mime_type": "application/pdf"},
        {"type": "tool_use", "id": "1", "name": "visit", "input": {"url": URL}},
    ]
    assert clean_input(by_hand, ask(content), first_turn=True)["messages"][0].content == content


def test_a_turn_needs_a_message_from_the_user():
    with pytest.raises(UsageError, match="empty"):
        clean_input(relay, {"messages": [{"role": "assistant", "content": "Hello."}]}, first_turn=True)


def test_a_key_cannot_be_edited_before_the_first_turn():
    empty = relay.copy({"checkpointer": InMemorySaver()}).get_state({"configurable": {"thread_id": "new"}})
    with pytest.raises(UsageError, match="No turn has begun"):
        clean_update(relay, {"draft": "Mine."}, None, empty, empty)
