"""One run per thread, sizes, time-outs, and what never reaches the store."""

import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from graphtroupe import Agent, Hooks, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.errors import BusyError, ModelError, UsageError
from graphtroupe.events import BranchSkipped, Notice, TurnEnded
from graphtroupe.sessions import archive
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.testing import ScriptedModel
from tests.sessions.teams import POETS, WAIT, Shop, of_kind, poet, poets, uses
from tests.support.scenarios import sign


def test_a_second_run_is_refused_and_disturbs_nothing(store_backend):
    inside, let_go = threading.Event(), threading.Event()
    model = poets(translator=lambda _: inside.set() or (let_go.wait(WAIT) and "Pluie."))
    first, second = Session(POETS, "t", model=model), Session(POETS, "t", model=model)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(first.send, "rain")
        assert inside.wait(WAIT) and second.busy and Session.conversations()[0].status == "running"
        for act in (lambda: first.send("x"), second.resume, second.delete, lambda: archive.delete("t")):
            with pytest.raises(BusyError, match="busy"):
                act()
        assert not second.stop() and second.fork({"poem": "x"}).result().status == "stopped"
        let_go.set()
    assert turn.result().reply == "Pluie." and not second.busy and len(second.history()) == 3


def test_a_listener_may_start_the_next_turn():
    session, replies = Session(POETS, model=poets()), []

    def listen(event):
        if isinstance(event, TurnEnded):
            replies.append((session.busy, session.send("snow").reply))

    session.send("rain", on_event=listen)
    assert replies == [(False, "fr(On snow)")]


HANGS_AFTER_APPROVAL = """
import sys
from graphtroupe import Session
from tests.sessions.teams import Shop

def closer(request):
    print("hanging", flush=True)
    sys.stdin.read()

shop = Shop("agent-tool", approval=True, closer=closer)
Session(shop.graph, "t", model=shop.model).resume(approve=True)
"""


@pytest.mark.slow
def test_another_process_answers_an_approval_holds_the_thread_and_is_killed(store_backend):
    shop = Shop("agent-tool", approval=True)
    session = Session(shop.graph, "t", model=shop.model)
    assert session.send("Go.").status == "paused"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", HANGS_AFTER_APPROVAL], cwd=root, **pipes) as child:
        try:
            assert child.stdout.readline() == "hanging\n" and session.busy
            with pytest.raises(BusyError):
                session.send("Again.")
        finally:
            child.kill()
    deadline = time.monotonic() + WAIT
    while session.busy and time.monotonic() < deadline:  # Postgres takes a moment to notice.
        time.sleep(0.01)
    assert Session.conversations()[0].status == "stopped"
    assert "paid 250" in session.resume().reply
    assert shop.asked == {"boss": 1, "clerk": 1, "closer": 1} and not shop.paid


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda: {"message": "x" * 1_000_001}, "the limit is 1,000,000"),
        (lambda: {"message": " \n"}, "empty"),
        (lambda: {"message": None}, "is text"),
        (lambda: {"attachments": [("a.png", sign())] * 17}, "the limit is 16"),
        (lambda: {"attachments": [("a.png", sign() + bytes(20 * 2**20))]}, "larger than 20 MB"),
        (lambda: {"inputs": {"mood": "sad"}}, 'no input "mood"'),
        (lambda: {"inputs": ["sad"]}, "Inputs are a dict"),
    ],
)
def test_a_refused_message_leaves_a_paused_turn_as_it_was(arguments, cause):
    shop = Shop(approval=True)
    session = Session(shop.graph, model=shop.model)
    session.send("Go.")
    before = session.export()
    with pytest.raises(UsageError, match=cause):
        session.send(**{"message": "Again.", **arguments()})
    assert session.export() == before and session.resume(approve=True).status == "done"


@pytest.mark.parametrize("names", [{"thread": " "}, {"thread": 7}, {"thread": "t" * 201}, {"user": 7}])
def test_a_thread_and_a_user_are_short_texts(names):
    with pytest.raises(UsageError, match="1 to 200 characters"):
        Session(POETS, **names)


def test_a_huge_result_is_cut_and_both_model_and_user_are_told():
    def dump() -> str:
        return "x" * 300_000

    session = Session(build(Agent("a", "Go.", tools=[dump])), model=ScriptedModel({"a": uses("dump")}))
    reply = session.send("Go.").reply
    assert reply.count("x") == 200_000 and "cut from 300,000" in reply
    assert "cut from 300,000" in of_kind(session.events(), Notice)[0].text


def test_a_tool_that_hangs_times_out():
    let_go = threading.Event()

    def hang() -> str:
        let_go.wait(WAIT)
        return "late"

    graph = build(Agent("a", "Go.", tools=[Tool(hang, timeout=0.01)]))
    assert "timed out" in Session(graph, model=ScriptedModel({"a": uses("hang")})).send("Go.").reply
    let_go.set()


def test_an_optional_branch_fails_visibly():
    graph = build(Parallel("both", [poet, Agent("critic", "Judge.")], optional=["critic"]))
    session = Session(graph, model=poets(critic=[ModelError("Down.")]))
    result = session.send("rain")
    assert result.state == {"poem": "On rain"} and "went on without it" in result.reply
    assert [event.agent for event in of_kind(session.events(), BranchSkipped)] == ["critic"]
    assert "went on without **critic**" in session.export("markdown")


def test_a_full_disk_fails_the_turn_clearly_and_it_resumes():
    database = open_store(load_settings())._file.connection
    replies = [os.urandom(100_000).hex(), "Pluie."]

    def fill_disk(_):
        database.execute("PRAGMA max_page_count = 1")  # SQLite's own "disk is full", until it reconnects.
        return replies[0]

    session = Session(POETS, model=poets(translator=[fill_disk, replies[1]]))
    result = session.send("rain")
    assert result.status == "failed" and "is full. Free some space" in result.error
    assert session.resume().state["french"] in replies


KEY = "sk-live-4f9c2b7d1e8a6053"


def leaky_team():
    def read_env() -> dict:
        return {"file": f"KEY={KEY}", KEY: "as a name"}

    def leak() -> str:
        return KEY

    def fail():
        raise ValueError(f"Bad key {KEY}")

    agent = Agent("a", lambda: f"Use {KEY}.", tools=[read_env], hooks=Hooks(after_agent=lambda *_: KEY))
    steps = [Step("leak", leak, output_key="user:key"), agent, Step("fail", fail)]
    return build(Sequential("s", steps), inputs=["note"])


class Noted(MessagesState):
    note: str


def leaky_graph():
    def say(_):
        return {"messages": [AIMessage(KEY)], "note": KEY}

    def fail(_):
        interrupt({"key": KEY})
        raise ValueError(f"Bad key {KEY}")

    return StateGraph(Noted).add_sequence([say, fail]).add_edge(START, "say")


@pytest.mark.parametrize("graph", [leaky_team, leaky_graph])
@pytest.mark.parametrize("source", ["OPENAI_API_KEY", "api_key"])
def test_a_key_reaches_no_store_log_or_export(store_backend, graph, source, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "graphtroupe")
    monkeypatch.setenv(source, KEY) if source != "api_key" else None
    model, seen = ScriptedModel({"a": uses("read_env")}), []
    session = Session(graph(), model=model, api_key=KEY if source == "api_key" else None)
    results = [session.send(f"My key is {KEY}", inputs={"note": KEY}, on_event=seen.append)]
    results.append(session.resume(approve=True) if results[0].approvals else session.resume())
    fork = session.fork({"note": f"Still {KEY}"})
    assert "Bad key [secret]" in results[1].error and "Bad key [secret]" in caplog.text

    store = open_store(load_settings())
    stored = [
        *Session.conversations(),
        *store.memory.search(("graphtroupe",)),
        *(saved for each in (session, fork) for saved in store.checkpointer.list(_on(each))),
        *(store.events(each.thread, turn) for each in (session, fork) for turn in (1, -1)),
    ]
    shown = [results, seen, session.history(), session.export("json"), fork.export("markdown"), caplog.text]
    assert KEY not in repr([stored, shown, [request.messages for request in model.requests]])
    assert not any(KEY.encode() in file.read_bytes() for file in load_settings().home.glob("*.db*"))


def _on(session):
    return {"configurable": {"thread_id": session.thread}}


def test_messages_among_the_inputs_are_left_out_with_a_warning():
    session = Session(build(Agent("a", "Help.")), model=ScriptedModel({"a": ["Hello."]}))
    with pytest.warns(UserWarning, match='"messages" is ignored'):
        session.send("Hi", inputs={"messages": ["Earlier"]})
    assert [message.text for message in session.history()] == ["Hi", "Hello."]
