"""Deleting and compacting many conversations."""

import json
import operator
import threading
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from graphtroupe import Agent, File, Sequential, Session, Step, ask_model, build
from graphtroupe.errors import StorageError, UsageError
from graphtroupe.events import ModelStarted
from graphtroupe.format import COMPACTED
from graphtroupe.settings import load_settings
from graphtroupe.storage import opening
from graphtroupe.storage.chunks import Chunks
from graphtroupe.storage.compaction import Compactor
from graphtroupe.storage.sql import SqlStore
from graphtroupe.testing import ScriptedModel
from tests.release import teams
from tests.release.stored import sample
from tests.release.test_stored import opened, released  # noqa: F401
from tests.storage.pipeline import current_store, on, pipeline, reply, stored_turn, texts, transcript
from tests.storage.processes import Child

MODEL = ScriptedModel(
    dict.fromkeys(["poet", "translator", "own"], lambda r: reply(r.system, len(r.messages)))
)
poet = Agent("poet", "Write.", output_key="poem", model=MODEL)
translator = Agent("translator", "Translate {poem}", output_key="french", model=MODEL)
poems = build(Sequential("poems", [poet, translator]))


def compact(**options):
    return Session.prune("compact", all=True, **options)


def turns_of(session):
    return range(1, current_store().find(session.thread).turns + 1)


def everything(session):
    """All that can be read of a conversation, but for its fork points."""
    events = {turn: session.events(turn) for turn in turns_of(session)}
    calls = [(each.call, turn) for turn in events for each in events[turn] if isinstance(each, ModelStarted)]
    values = [session._stored.values_after(turn) for turn in events]
    return session.history(), session.result(), [session.request(*call) for call in calls], events, values


def as_a_new_process():
    opening._stores.clear()


def listed():
    return {row.thread for row in Session.conversations()}


@pytest.mark.parametrize("name", [*teams.PAUSED, "handed_over"])
def test_a_compacted_conversation_reads_as_before_and_goes_on(store_backend, name):
    session = opened(name)
    first = session.send("Pay 20 now", id="one", attachments=[File("a.txt", b"Text")])
    session.send("Pay 250 now")  # It pauses, and the next gives it up.
    session.send("Pay 30 now")
    session.send("Pay 250 now")
    before = everything(session)
    planned, done = compact(dry_run=True), compact()
    assert (done.turns, done.checkpoints) == (planned.turns, planned.checkpoints)
    assert done.turns == (2 if name in teams.PAUSED else 4) and done.bytes_after < done.bytes_before
    assert everything(session) == before
    as_a_new_process()
    session = opened(name)
    assert everything(session) == before and compact().turns == 0
    again = session.send("Pay 20 now", id="one", attachments=[File("a.txt", b"Text")])
    assert (again.reply, again.state) == (first.reply, first.state)
    assert session.resume(approve=name in teams.PAUSED or None).status == "done"
    assert session.send("Pay 40 now").status == "done"
    fork = session.fork({}, at=session.steps(1)[-1].id)
    assert (fork.resume().reply, fork.result().usage) == (first.reply, first.usage)
    assert fork.send("Pay 50 now").status == "done"
    forked = everything(fork)
    assert compact().turns and everything(fork) == forked


def test_the_releases_store_can_be_compacted(released):  # noqa: F811
    histories = {thread: opened(thread).history() for thread in listed()}
    assert compact().turns == 5
    as_a_new_process()
    for name, requests in json.loads(sample("requests.json"))[released].items():
        assert {call: opened(name).request(call) for call in requests} == requests
        assert opened(name).history() == histories[name]
    for name in teams.PAUSED:
        assert opened(name).resume(approve=True).reply == teams.FINISHED[name][0]


def test_only_a_compacted_turns_end_is_a_fork_point():
    session = Session(poems)
    session.send("One"), session.send("Two")
    _, inner, end = session.steps()
    compact()
    assert session.steps() == [end]
    for edits, at in (({"poem": "x"}, None), ({}, "poet"), ({}, inner.id)):
        with pytest.raises(UsageError, match="turn 2 has been compacted"):
            session.fork(edits, at=at)
    fork = session.fork({"french": "Voilà."})
    assert fork.resume().reply == "Voilà." and fork.steps()[-1].keys == {"french": "Voilà."}
    assert [each.text for each in fork.history()] == [*(m.text for m in session.history()[:-1]), "Voilà."]
    session.send("Three")
    assert session.fork({"poem": "x"}).resume().status == "done"


def test_a_failed_turn_is_left_whole_and_resumes():
    broken = [False, False, True, False]
    session = Session(build(Sequential("s", [poet, Step("try", lambda: str(1 / (not broken.pop())))])))
    assert [session.send(text).status for text in "AB"] == ["done", "failed"]
    steps = session.steps()
    assert compact().turns == 1 and session.steps() == steps
    assert (session.resume().reply, session.result().usage["model_calls"]) == ("1.0", 1)


def test_a_turn_that_ends_meanwhile_is_left_for_the_next_time(monkeypatch):
    broken, turns = [False, True], Compactor.turns
    session = Session(build(Sequential("s", [poet, Step("try", lambda: str(1 / (not broken.pop())))])))
    assert session.send("A").status == "failed"
    with monkeypatch.context() as patch:
        patch.setattr(Compactor, "turns", lambda compactor: (list(turns(compactor)), session.resume())[0])
        assert compact().turns == 0
    assert compact().turns == 1 and [step.name for step in session.steps()] == ["try"]


class Own(MessagesState):
    tally: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=5)]
    counts: Annotated[list, operator.add]


def hand_written():
    def ask(state):
        return {"messages": [ask_model("own", "Answer.", state["messages"], model=MODEL)]}

    def rewrite(state):
        return {"messages": [HumanMessage("Hidden.", id=state["messages"][-2].id)], "tally": [2**70]}

    counter = StateGraph(Own).add_node("add", lambda state: {"counts": [1]}).add_edge(START, "add")
    remembering = counter.compile(checkpointer=True)
    builder = StateGraph(Own).add_sequence([ask, rewrite]).add_edge(START, "ask")
    builder.add_node("count", lambda state: {"tally": [len(remembering.invoke({"counts": []})["counts"])]})
    builder.add_node("each", lambda number: {"tally": [number], "messages": [AIMessage(str(number))]})
    builder.add_edge("rewrite", "count")
    return builder.add_conditional_edges("count", lambda _: [Send("each", -n) for n in range(12)]).compile()


def test_a_hand_written_graph_keeps_its_channels_requests_and_subgraph_memory(store_backend):
    session = Session(hand_written(), "t")
    for text in "ABC":
        assert session.send(text).status == "done"
    before = everything(session)
    assert compact().turns == 3
    as_a_new_process()
    session = Session(hand_written(), "t")
    assert everything(session) == before and before[2][-1][-1]["text"] == "C"
    assert [number for number in session.send("D").state["tally"] if 0 < number < 9] == [1, 2, 3, 4]
    fork = session.fork({}, at=session.steps(2)[-1].id)
    assert fork.resume().state["tally"] == before[4][1]["tally"]
    assert everything(fork)[2] == before[2][:2]


def test_large_values_go_unless_a_kept_step_has_them(store_backend):
    def noise(seed):
        return "".join(reply(seed, number) for number in range(500))

    class Drafts(MessagesState):
        text: str

    nodes = [(name, lambda _, name=name: {"text": noise(name)}) for name in ("draft", "final")]
    graph = StateGraph(Drafts).add_sequence(nodes).add_edge(START, "draft").compile()
    Session(graph, "t").send("One")
    compact()
    ((stored,),) = current_store()._rows("SELECT sum(length(data)) FROM files")
    as_a_new_process()
    assert stored < len(noise("final")) and Session(graph, "t").result().state == {"text": noise("final")}


def test_compacting_refuses_no_message_and_spares_a_runs_values(store_backend, monkeypatch):
    session, store = Session(poems, "t"), current_store()
    session.send("One")
    with store.lock("t"):
        unnamed = store.put_value("t", b"No row names it yet.")
        assert compact().turns == 1 and store.has_value("t", unnamed)
    busy, keep_only = [], Chunks.keep_only
    monkeypatch.setattr(Chunks, "keep_only", lambda *given: (keep_only(*given), busy.append(session.busy)))
    compact()
    assert busy == [False] and not store.has_value("t", unnamed)


def test_pruning_is_safe_beside_another_process(store_backend):
    store = current_store()
    with Child() as child:
        assert child.do("run", "t", 1) == "done" and child.do("hang", "t", 2) == "hanging"
        assert list(Session.prune("delete", user="me").skipped) == ["t"]
        assert compact().turns == 1
        assert child.do("go on") == "done"
        for turn in range(3, 12):
            child.send("run", "t", turn)
            compact(vacuum=turn % 3 == 0)
            assert child.answer() == "done"
    assert texts(pipeline(store).get_state(on("t")).values) == transcript(
        *(f"question {n}" for n in range(1, 12))
    )


@pytest.mark.parametrize("reads", range(1, 8))
def test_a_reader_that_a_compaction_overtakes_gets_each_message_once(reads, monkeypatch):
    store = current_store()
    for turn in (1, 2):
        stored_turn(store, pipeline(store), "t", turn)
    saver, left = store.checkpointer._saver, iter(range(reads, -99, -1))
    read = saver.get_tuple
    monkeypatch.setattr(saver, "get_tuple", lambda config: (next(left) or compact()) and read(config))
    assert texts(pipeline(store).get_state(on("t")).values) == transcript("question 1", "question 2")
    assert saver.get_tuple(on("t")).metadata[COMPACTED]["nodes"] == ["translator"]


def test_a_compaction_that_is_cut_off_at_any_write_loses_nothing(store_backend, monkeypatch):
    session = Session(poems, "t")
    session.send("One")
    before, store = everything(session), current_store()
    transaction, allowed = store._transaction, []

    @contextmanager
    def cut_off(writing_to=None):
        with transaction(writing_to) as execute:
            yield (lambda *statement: allowed.pop() and execute(*statement)) if writing_to else execute

    monkeypatch.setattr(store, "_transaction", cut_off)
    for statements in range(100):
        allowed[:] = [True] * statements
        try:
            compact()
            break
        except IndexError:
            assert everything(session) == before
    assert 10 < statements < 99 and everything(session) == before and len(session.steps()) == 1


def test_a_turn_waits_for_a_vacuum_that_outlasts_the_time_out(monkeypatch):
    from graphtroupe.storage import sqlite_file

    monkeypatch.setattr(sqlite_file, "_BUSY_SECONDS", 0.01)
    session, other = Session(poems), sqlite_file.SqliteFile(load_settings().home / "conversations.db")
    waited, is_locked = threading.Semaphore(0), sqlite_file.file_locks.is_locked
    monkeypatch.setattr(sqlite_file.file_locks, "is_locked", lambda *a: (is_locked(*a), waited.release())[0])
    turn = threading.Thread(target=session.send, args=["One"])
    with current_store().lock(sqlite_file._VACUUM_LOCK), other.transaction(write=True):
        turn.start()
        assert all(waited.acquire(timeout=30) for _ in range(3))
    turn.join()
    assert session.result().status == "done"


@pytest.fixture
def mixed():
    naming = build(Step("naming", lambda: "Named.", output_key="user:name"))
    store = current_store()
    for thread, graph, user, days in [
        ("old", poems, "bob", 40),
        ("new", poems, "bob", 20),
        ("named", naming, "bob", 40),
        ("bobby's", naming, "bobby", 0),
    ]:
        Session(graph, thread, user=user).send("Go", attachments=[File("a.txt", thread.encode())])
        row = store.find(thread)
        store.save(replace(row, updated=row.updated - days * 86_400))
    return listed()


def test_conversations_are_deleted_by_age_graph_and_user(store_backend, mixed):
    def gone(**selectors):
        planned, before = Session.prune("delete", dry_run=True, **selectors), listed()
        done = Session.prune("delete", **selectors)
        assert (done.conversations, done.keys) == (planned.conversations, planned.keys)
        assert {row.thread for row in done.conversations} == before - listed()
        return before - listed(), done.keys

    assert gone(older_than="1y") == (set(), [])
    assert gone(older_than="30d", graph="poems") == ({"old"}, [])
    assert gone(user="bob") == ({"new", "named"}, [])
    assert gone(user="bob", with_keys=True) == (set(), ["user:name"])
    store = current_store()
    assert [item.namespace[-1] for item in store.memory.search(("graphtroupe",))] == ["bobby"]
    assert isinstance(store, SqlStore) and [bytes(*row) for row in store._rows("SELECT data FROM files")] == [
        b"bobby's"
    ]


def test_a_careless_call_changes_nothing(mixed):
    for action, selectors, says in [
        ("delete", {}, "Say which"),
        ("compact", {}, "Say which"),
        ("delete", {"all": True}, "only for compacting"),
        ("Delete", {"user": "bob"}, "not 'Delete'"),
        *(("delete", {"older_than": age}, "has a unit") for age in ("30", 30, "6m", "0d", "-1d", "", "1e3d")),
        ("delete", {"graph": "peoms"}, "nearest names are: poems"),
        ("delete", {"user": "Bob", "with_keys": True}, "nearest names are: bob"),
        ("delete", {"user": "", "older_than": "1d"}, "Give the user's name"),
        ("delete", {"user": "bob", "older_than": "30d", "with_keys": True}, "by user alone"),
    ]:
        with pytest.raises(UsageError, match=says):
            Session.prune(action, **selectors)
    assert listed() == mixed


def test_a_damaged_conversation_is_named_and_the_others_are_pruned(mixed):
    with current_store()._transaction("") as execute:
        execute("UPDATE conversations SET record = '{' WHERE thread_id = 'old'", ())
        execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'new'", ())
    report = compact()
    assert (set(report.skipped), report.turns) == ({"old", "new"}, 2)
    with pytest.raises(StorageError, match="damaged"):
        Session(poems, "new").history()


def test_the_file_and_its_log_shrink():
    for number in range(20):
        Session(poems, str(number), user="bob").send("Go")
    report = Session.prune("delete", user="bob")
    sizes = {path.name: path.stat().st_size for path in load_settings().home.iterdir()}
    assert sizes["conversations.db-wal"] == 0 and sizes["conversations.db"] == report.bytes_after < 150_000


@pytest.mark.slow
def test_a_servers_database_is_refused(postgres_url):
    with current_store()._transaction("") as execute:
        execute("CREATE TABLE public.graphtroupe_holds ()", ())
    with pytest.raises(UsageError, match="is a server's"):
        compact()
