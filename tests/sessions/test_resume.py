"""Whatever ends a run, `resume` finishes the turn and repeats only what was in flight."""

import asyncio
import itertools
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe import Agent, Sequential, Session, ask_model, build
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import AgentFinished, ModelFinished, Notice, ToolFinished, TurnEnded
from graphtroupe.testing import ScriptedModel
from tests.sessions.teams import (
    POETS,
    WAIT,
    Shop,
    after_journal_has,
    of_kind,
    poet,
    poets,
    power_cut,
    said,
    uses,
)
from tests.support.providers import PROVIDERS, FakeProvider, call
from tests.support.scenarios import sign

STRIDE = 7


def undisturbed(shape):
    shop = Shop(shape)
    session = Session(shop.graph, model=shop.model)
    return shop, session.send("Go."), said(session)


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_a_crash_at_any_write_repeats_no_stored_call(shape):
    calm, expected, history = undisturbed(shape)
    for last in itertools.count(1 + Shop.SHAPES.index(shape) % STRIDE, STRIDE):
        shop, writes = Shop(shape), itertools.count()
        session = Session(shop.graph, model=shop.model)
        with power_cut(lambda *_: next(writes) == last) as cut:  # noqa: B023
            session.send("Go.")
        if not cut:
            break
        stored = session.events()
        asked, paid = shop.asked, len(shop.paid)
        result = session.resume()
        assert (result.reply, result.state, said(session)) == (expected.reply, expected.state, history)
        assert result.usage == expected.usage
        finished = Counter(event.agent for event in of_kind(stored, ModelFinished) if not event.error)
        assert shop.asked - asked == calm.asked - finished
        done = {event.call for event in of_kind(stored, ToolFinished)}
        assert done.isdisjoint(call_id for call_id, _ in shop.paid[paid:])
        assert len(set(shop.paid)) == len(calm.paid)  # A repeated call has the id that it had.
    assert last > STRIDE


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_a_failed_call_is_the_only_one_made_again(shape):
    calm, expected, history = undisturbed(shape)
    failures = [ModelError("The quota is spent.")]

    def clerk(request):
        fails = request.messages[-1].type == "tool" and failures
        return failures.pop() if fails else uses("pay", amount=250)

    shop = Shop(shape, clerk=clerk)
    session = Session(shop.graph, model=shop.model)
    failed = session.send("Go.")
    assert (failed.status, failed.reply) == ("failed", None) and "quota is spent" in failed.error
    assert session.result().error == failed.error
    assert (session.resume().state, said(session)) == (expected.state, history)
    assert shop.asked == calm.asked + Counter(["clerk"]) and len(shop.paid) == len(calm.paid)


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_a_stop_lets_a_running_tool_finish(shape):
    calm, expected, history = undisturbed(shape)
    shop = Shop(shape, while_paying=lambda: len(shop.paid) == 1 and session.stop())
    session = Session(shop.graph, model=shop.model)
    assert session.send("Go.").status == session.result().status == "stopped"
    assert "closer" not in shop.asked
    assert (session.resume().state, said(session)) == (expected.state, history)
    assert len(shop.paid) == len(calm.paid)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stored_reply_goes_back_with_its_signature(provider, monkeypatch):
    shop = Shop()
    script = {"bystander": ["Hm."], "clerk": [call("pay", amount=1), "Paid."], "closer": ["Bye."]}
    with FakeProvider(script, thinking=True) as server:
        server.use(monkeypatch, provider)
        session = Session(shop.graph)
        # The reply is in the journal, but the checkpoint of its node is never written.
        asks_for_tool = lambda method, args: method == "put_writes" and "'call'" in repr(args[1])  # noqa: E731
        with power_cut(asks_for_tool):
            session.send("Go.")
        assert server.agents == ["bystander", "clerk"] and not shop.paid
        assert session.resume().reply == "Bye." and len(shop.paid) == 1
    server.assert_done()


def test_a_stop_before_the_first_step_keeps_the_message():
    model = poets()
    session = Session(POETS, model=model)

    async def stop_at_once():
        turn = asyncio.ensure_future(session.asend("rain", on_event=lambda _: let_go.wait(WAIT)))
        await asyncio.sleep(0)
        assert session.busy and session.stop()
        let_go.set()
        return await turn

    let_go = threading.Event()
    assert asyncio.run(stop_at_once()).status == "stopped" and not model.requests
    assert not session.busy and not session.stop()  # And this stop is not saved up for the next run.
    assert session.resume().reply == "fr(On rain)"


def test_leaving_a_stream_or_cancelling_stops_the_turn():
    waiting, let_go = threading.Event(), threading.Event()
    slow = poets(translator=lambda _: waiting.set() or (let_go.wait(WAIT) and "Late."))
    streamed, cancelled = Session(POETS, model=slow), Session(POETS, model=slow)

    async def cancel():
        turn = asyncio.ensure_future(cancelled.asend("rain"))
        await asyncio.to_thread(waiting.wait, WAIT)
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn

    asyncio.run(cancel())
    for event in streamed.stream("rain"):
        if isinstance(event, AgentFinished):
            waiting.wait(WAIT)
            break
    let_go.set()
    for session in (streamed, cancelled):
        assert session.result().status == "stopped"
        model = poets(poet=[])
        assert asyncio.run(Session(POETS, session.thread, model=model).aresume()).reply == "fr(On rain)"


def test_a_crash_before_the_input_is_stored_keeps_attachments_and_inputs(store_backend):
    graph = build(Agent("reader", "Read it in {language}."), inputs=["language"])
    model = ScriptedModel({"reader": ["One.", "Two."]})
    session = Session(graph, model=model)
    session.send("First.", inputs={"language": "Dutch"})
    with power_cut(lambda method, _: method == "put"):
        session.send("Second.", attachments=[("sign.png", sign())], inputs={"language": "Welsh"})
    assert (session.result().status, session.result().state) == ("stopped", {})
    assert session.resume().reply == "Two."
    assert "Welsh" in model.requests[1].system and "sign.png" in model.requests[1].text
    assert [message.text for message in session.history()] == ["First.", "One.", "Second.", "Two."]


def test_a_turn_whose_end_cannot_be_stored_says_so_and_costs_nothing_more():
    model, seen = poets(), []
    session = Session(POETS, model=model)
    with power_cut(lambda method, args: method == "save" and args[0].status == "done"):
        result = session.send("rain", on_event=seen.append)
    assert (result.status, result.error) == ("failed", "The power is cut.")
    assert [event.status for event in of_kind(seen, TurnEnded)] == ["failed"]
    assert [row.status for row in Session.conversations()] == ["stopped"]
    assert session.resume().reply == session.resume().reply == "fr(On rain)" and len(model.requests) == 2


def test_answers_that_failed_the_turn_are_not_used_again():
    model = ScriptedModel({"counter": ["many", "lots", "heaps", "3"]})
    session = Session(build(Agent("counter", "Count.", output_schema=int)), model=model)
    assert session.send("Go.").status == "failed"
    assert session.resume().reply == "3"


def test_a_node_of_several_calls_goes_on_after_the_stored_ones():
    def twice(state):
        return {"messages": [AIMessage(" ".join(ask_model("a", "Say.", "Go.").text for _ in range(2)))]}

    graph = StateGraph(MessagesState).add_node(twice).add_edge(START, "twice")
    session = Session(graph, model=ScriptedModel({"a": ["one", "two"]}))
    with power_cut(after_journal_has(ModelFinished)):
        session.send("Go.")
    assert session.resume().reply == "one two"


def test_a_new_message_gives_up_the_unfinished_turn_and_keeps_its_answers():
    model = poets(translator=[ModelError("Down."), "Neige."])
    session = Session(POETS, model=model)
    assert session.send("rain").status == "failed"
    assert session.send("snow").state == {"poem": "On snow", "french": "Neige."}
    assert [text for _, text in said(session)] == ["rain", "On rain", "snow", "On snow", "Neige."]
    assert "given up" in of_kind(session.events(), Notice)[0].text


def test_a_new_message_answers_a_hand_written_graphs_open_calls():
    def think(state):
        return {"messages": [ask_model("a", "Act.", state["messages"])]}

    def act(state):
        if state["messages"][-1].tool_calls:
            raise OSError("The tool broke.")

    graph = StateGraph(MessagesState).add_sequence([think, act]).add_edge(START, "think")
    asks = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
    session = Session(graph, model=ScriptedModel({"a": [asks, "Fine."]}))
    assert session.send("One.").error == "OSError: The tool broke."
    assert session.send("Two.").reply == "Fine."  # The scripted model refuses a call with no result.
    assert [message.type for message in session.history()] == ["human", "ai", "tool", "human", "ai"]


def test_a_turn_is_not_resumed_on_a_graph_that_lost_its_next_block():
    session = Session(POETS, model=poets(translator=[ModelError("Down.")]))
    session.send("rain")
    with pytest.raises(UsageError, match='before "translator", which the graph no longer has'):
        Session(build(Sequential("poets", [poet])), session.thread, model=poets()).resume()
    with pytest.raises(UsageError, match="no conversation"):
        Session(POETS, "nothing", model=poets()).resume()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="The harness forks, and sends POSIX signals.")
def test_real_processes_survive_kills_and_provider_faults():
    command = "-m benchmarks.faults --kills 9 --only till company_detective refund plan_and_solve"
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0 and "kill -9 between" in done.stdout, done.stdout + done.stderr


def test_a_turn_that_halts_at_a_breakpoint_is_stopped_and_not_done():
    builder = StateGraph(MessagesState).add_node("speak", lambda state: {"messages": [AIMessage("Hi.")]})
    session = Session(builder.add_edge(START, "speak").compile(interrupt_before=["speak"]))
    assert session.send("Hello").status == "stopped"
    assert session.resume().reply == "Hi."
