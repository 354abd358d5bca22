"""A hand-written graph that stores what a two-agent pipeline does, and one stored turn of it."""

import base64
import hashlib
import time
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Overwrite

from graphtroupe import events
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import Conversation


def current_store():
    return open_store(load_settings())


def conversation(thread="t", **changes):
    row = {"graph": "pipeline", "target": None, "user": "me", "model": None, "title": "A poem"}
    return Conversation(thread, **{**row, "status": "done", "turns": 1, "updated": time.time(), **changes})


def on(thread):
    return {"configurable": {"thread_id": thread}}


def reply(agent, question):
    """400 bytes that hardly compress."""
    return base64.b64encode(hashlib.shake_128(f"{agent} {question}".encode()).digest(300)).decode()


def _extend(log, batches):
    return [*log, *(entry for batch in batches for entry in batch)]


def pipeline(store, *, snapshot_frequency=1000, before=lambda agent: None):
    class State(TypedDict, total=False):
        messages: Annotated[
            list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=snapshot_frequency)
        ]
        _log: Annotated[list, DeltaChannel(_extend)]
        question: str
        poet: str
        translator: str

    def start(state):
        return {
            "_log": Overwrite([]),
            "question": state["messages"][-1].content,
            "poet": "",
            "translator": "",
        }

    def agent(name):
        def answer(state):
            before(name)
            text = reply(name, state["question"])
            return {
                "messages": [AIMessage(text, name=name)],
                "_log": [{"agent": name, "text": text}],
                name: text,
            }

        return name, answer

    builder = StateGraph(State).add_sequence([start, agent("poet"), agent("translator")])
    return builder.set_entry_point("start").compile(checkpointer=store.checkpointer)


def ask(graph, question, config):
    return graph.invoke({"messages": [("user", question)]}, config, durability="sync")


def texts(state):
    return [message.content for message in state["messages"]]


def transcript(*questions):
    return [text for asked in questions for text in (asked, reply("poet", asked), reply("translator", asked))]


def stored_turn(store, graph, thread, turn):
    """Lock, row, twelve journal events and the run, as a session stores them."""
    question = f"question {turn}"
    with store.lock(thread):
        started = events.TurnStarted(message=question).to_json()
        store.save(conversation(thread, turns=turn, status="running"), [started])
        state = ask(graph, question, on(thread) | {"metadata": {"turn": turn}})
        for name in ("poet", "translator"):
            where, text = {"path": ("pipeline", name), "span": f"{turn}:{name}"}, state[name]
            request = [{"role": "system", "content": reply("instruction", name)}]
            batch = [
                events.AgentStarted(**where),
                events.ModelStarted(**where, call=name, model="scripted", messages=request),
                events.Notice(**where, text="Retried once."),
                events.ModelFinished(**where, call=name, text=text),
                events.AgentFinished(**where, answer=text, keys={name: text}),
            ]
            store.append(thread, turn, [event.to_json() for event in batch])
        ended = events.TurnEnded(status="done", reply=state["translator"]).to_json()
        store.save(conversation(thread, turns=turn), [ended])
    return state
