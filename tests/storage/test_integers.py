"""Integers that do not fit 64 bits are stored, and come back whole."""

import math

import pytest

from graphtroupe import Agent, Sequential, Session, Step, Tool, build
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from tests.support.providers import PROVIDERS, FakeProvider, call

LARGE = math.factorial(30)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_in_a_key_and_in_tool_arguments(store_backend, provider, monkeypatch):
    seen = []

    def factorial() -> int:
        return LARGE

    def note(number: int) -> str:
        """Note a number."""
        seen.append(number)
        return "Noted."

    clerk = Agent("clerk", "Note {product}.", tools=[Tool(note, approval=True)])
    graph = build(Sequential("sums", [Step("multiply", factorial, output_key="product"), clerk]))
    with FakeProvider({"clerk": [call("note", number=-LARGE), "Done."]}) as server:
        server.use(monkeypatch, provider)
        paused = Session(graph, "t").send("Go")
        assert [waiting.args for waiting in paused.approvals] == [{"number": -LARGE}], paused.error
        result = Session(graph, "t").resume(approve=True)
    assert (result.reply, result.state, seen) == ("Done.", {"product": LARGE}, [-LARGE])
    server.assert_done()


def test_in_a_users_memory(store_backend):
    memory = open_store(load_settings()).memory
    value = {"edges": [-(2**63) - 1, -(2**63), 2**64 - 1, 2**64], "text": "\ufdd0=0x1"}
    memory.put(("ana",), "numbers", value)
    assert memory.get(("ana",), "numbers").value == value
