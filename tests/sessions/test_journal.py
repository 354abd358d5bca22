"""Branches share the journal's transactions."""

from graphtroupe import Agent, Parallel, Session, build
from graphtroupe.events import AgentFinished, Text
from graphtroupe.testing import ScriptedModel


def test_many_branches_are_heard_in_the_stored_order_and_only_once_they_are_stored():
    names = [f"critic_{number}" for number in range(12)]
    graph = build(Parallel("team", [Agent(name, "Judge.") for name in names]))
    session = Session(graph, model=ScriptedModel({name: ["Good."] for name in names}))
    heard, stored_in_time = [], []

    def listen(event):
        if not isinstance(event, Text):
            heard.append(event)
        if isinstance(event, AgentFinished):
            stored_in_time.append(event in session.events())

    assert session.send("Tea", on_event=listen).status == "done"
    assert heard[:-1] == session.events()[:-1]  # The two copies of `TurnEnded` differ in their time.
    assert len(stored_in_time) >= len(names)
    assert all(stored_in_time)
