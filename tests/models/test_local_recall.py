"""The embedded model reads the tool calls of earlier turns."""

import pytest

from graphtroupe import Agent, Generation, Session, build
from graphtroupe.models.local.messages import native_chat, plain_chat, situation
from graphtroupe.models.request import ModelRequest
from graphtroupe.testing import ScriptedModel, call
from tests.support.local_model import small_model_spec


def find(name: str) -> str:
    """Find a product."""
    return "sku-7"


def after_a_call(model, **options):
    graph = build(Agent("seller", "Sell.", tools=[find], **options))
    Session(graph, "t", model=ScriptedModel({"seller": [call("find", name="tea"), "Found."]})).send("Tea?")
    return Session(graph, "t", model=model).send("Buy it.")


def test_an_earlier_call_is_in_both_kinds_of_chat_and_is_no_step_of_this_turn():
    after_a_call(model := ScriptedModel({"seller": "Done."}))
    messages = model.requests[0].messages
    assert [turn["role"] for turn in native_chat(ModelRequest(messages))] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert [turn["content"] for turn in plain_chat(ModelRequest(messages))] == [
        'Tea?\n\nResult of find {"name": "tea"}:\nsku-7',
        "Found.",
        "Buy it.",
    ]
    now = situation(ModelRequest(messages))
    assert (now.message, now.called) == ("Buy it.", [])


@pytest.mark.slow
@pytest.mark.download
def test_a_real_model_takes_the_request():
    result = after_a_call(small_model_spec(), generation=Generation(temperature=0))
    assert result.status == "done", result.error
