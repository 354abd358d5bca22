"""Long conversations: right after any edit, cheap to reload, and growing in line."""

import random

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe.storage import history_cache
from graphtroupe.storage.adapters import Serializer
from tests.storage.pipeline import ask, current_store, on, pipeline, texts, transcript


@pytest.mark.parametrize(
    ("snapshot_frequency", "walk", "room"), [(1000, 40, 2**20), (7, 3, 2**20), (7, 40, 9000)]
)
def test_history_matches_langgraphs_own_saver(store_backend, monkeypatch, snapshot_frequency, walk, room):
    monkeypatch.setattr(history_cache, "_LONGEST_WALK", walk)
    monkeypatch.setattr(history_cache, "_REMEMBERED_BYTES", room)
    monkeypatch.setattr(history_cache, "_MOST_PARTS", 3)
    ours = pipeline(current_store(), snapshot_frequency=snapshot_frequency)
    theirs = ours.copy({"checkpointer": InMemorySaver()})
    chance = random.Random(walk + room)

    def act(graph, action, question, back):
        earlier = list(graph.checkpointer.list(on("t"), limit=back + 1))
        if action == "ask" or not earlier:
            ask(graph, question, on("t"))
        elif action == "rewind":
            ask(graph, question, earlier[-1].config)
        elif action == "edit":
            graph.update_state(earlier[-1].config, {"messages": [HumanMessage(question)]}, "translator")
        elif messages := graph.get_state(on("t")).values["messages"]:
            graph.update_state(on("t"), {"messages": [RemoveMessage(messages[0].id)]}, "translator")
        values = graph.get_state(on("t")).values
        return texts(values), values["_log"]

    for number in range(25):
        step = (
            chance.choice(["ask", "ask", "ask", "rewind", "edit", "remove"]),
            f"q{number}",
            chance.randrange(4),
        )
        assert act(ours, *step) == act(theirs, *step), step


def test_changing_a_loaded_message_changes_nothing_stored(store_backend):
    graph = pipeline(current_store())
    for question in "abc":
        for message in ask(graph, question, on("t"))["messages"]:
            message.content = "changed"
            message.additional_kwargs["changed"] = True
    state = graph.get_state(on("t")).values
    assert texts(state) == transcript(*"abc")
    assert not any(message.additional_kwargs for message in state["messages"])


def test_a_turn_decodes_no_more_as_the_conversation_grows(store_backend, monkeypatch):
    graph, decoded, loads = pipeline(current_store()), [], Serializer.loads_typed
    monkeypatch.setattr(Serializer, "loads_typed", lambda self, data: decoded.append(1) or loads(self, data))
    counts = []
    for turn in range(15):
        decoded.clear()
        ask(graph, str(turn), on("t"))
        counts.append(len(decoded))
    assert 0 < counts[-1] <= counts[3]
