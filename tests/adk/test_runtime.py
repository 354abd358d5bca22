"""What an imported project gains: resume, approvals, questions, replay, forks, a budget and any model."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from google.adk.agents import BaseAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, ToolContext, get_user_choice, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import PrivateAttr

import graphtroupe
from graphtroupe import Agent, File, Sequential, Session, Step, build, events
from graphtroupe.adk import from_adk
from graphtroupe.errors import UsageError
from graphtroupe.server.policy import check_edits
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.adk.agent_cases import (
    CASES,
    FILE,
    FINISH,
    Ticket,
    add,
    agent,
    broken,
    desk,
    note,
    remember,
    text,
    transfer,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")

ROOT = Path(__file__).parents[2]


class InTurn(BaseAgent):
    """A custom agent, so what it runs is all in one node."""

    async def _run_async_impl(self, ctx):
        for each in self.sub_agents:
            async for event in each.run_async(ctx):
                yield event


both_ways = pytest.mark.parametrize("team", [SequentialAgent, InTurn])


def of_kind(session, kind):
    return [event for event in session.events() if isinstance(event, kind)]


def notices(session):
    return " ".join(event.text for event in of_kind(session, events.Notice))


def test_each_agent_is_a_node_and_each_route_an_edge():
    loop = LoopAgent(name="polish", max_iterations=2, sub_agents=[agent("critic"), agent("editor")])
    fan = ParallelAgent(name="gather", sub_agents=[agent("left", tools=[add]), agent("right")])
    desk = agent("desk", sub_agents=[SequentialAgent(name="line", sub_agents=[fan, loop]), agent("clerk")])
    edges = {(edge.source, edge.target): edge.data for edge in from_adk(desk).get_graph().edges}
    assert edges["desk", "line"] == "transfer to line"
    assert edges["turn.start", "clerk"] == "stay with clerk"
    assert edges["editor", "critic"] == "again"
    assert edges["critic", "__end__"] == "exit"
    pairs = [("gather", "left"), ("left", "left.tools"), ("right", "gather.join"), ("gather.join", "polish")]
    assert set(pairs) <= edges.keys()


def test_only_the_adapter_imports_adk():
    package = Path(graphtroupe.__file__).parent
    users = [path for path in package.rglob("*.py") if "from google.adk" in path.read_text()]
    assert {path.relative_to(package).parts[0] for path in users} == {"adk"}


def shop(team):
    """Its second tool kills the process if told to."""

    async def pay(amount: int, tool_context: ToolContext) -> str:
        """Pay."""
        with open("paid", "a") as file:
            print(amount, file=file)
        tool_context.state["total"] = tool_context.state.get("total", 0) + amount
        await tool_context.save_artifact("bill.txt", types.Part(text=f"Paid {amount}"))
        return "paid"

    async def ship(tool_context: ToolContext) -> str:
        """Ship."""
        await asyncio.sleep(0)
        if os.environ.get("DIE"):
            os.kill(os.getpid(), signal.SIGKILL)
        return (await tool_context.load_artifact("bill.txt")).text

    members = [agent("greeter", output_key="hello"), agent("clerk", "{hello}", tools=[pay, ship])]
    return from_adk(team(name="shop", sub_agents=members))


def run_until_killed():
    """The two kinds of team die in one process, since it takes seconds to import ADK."""
    script = {"greeter": ["Hi."], "clerk": [call("pay", amount=5), call("ship")]}
    for team in (SequentialAgent, InTurn):
        if (child := os.fork()) == 0:
            Session(shop(team), team.__name__, model=ScriptedModel(script)).send("Buy")
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def test_a_killed_turn_resumes_without_repeating_a_call():
    code = "from tests.adk.test_runtime import run_until_killed as run; run()"
    environment = {**os.environ, "DIE": "1", "PYTHONPATH": str(ROOT)}
    died = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert died.stdout.split() == ["-9", "-9"], died.stderr
    for team in (SequentialAgent, InTurn):
        with ScriptedModel({"clerk": ["Shipped."]}) as model:
            result = Session(shop(team), team.__name__, model=model).resume()
        assert (result.reply, result.state) == ("Shipped.", {"hello": "Hi.", "total": 5}), result.error
        assert result.files["bill.txt"].data == b"Paid 5"
        assert "Paid 5" in model.requests[0].text
        assert result.usage["model_calls"] == 4
    assert Path("paid").read_text().split() == ["5", "5"]


def till(team, done, rule=True):
    def refund(amount: int, tool_context: ToolContext) -> str:
        """Refund."""
        done.append(amount)
        note(tool_context, amount)
        return "refunded"

    def look(tool_context: ToolContext) -> str:
        """Look."""
        done.append("look")
        tool_context.state["temp:seen"] = "yes"
        return "found"

    clerk = agent("clerk", tools=[look, FunctionTool(refund, require_confirmation=rule)])
    return team(name="till", sub_agents=[clerk, agent("closer", "Seen: {temp:seen}")])


def refunds(*amounts):
    calls = [call("look"), *(call("refund", amount=amount) for amount in amounts)]
    return ScriptedModel({"clerk": [calls, "Done."], "closer": ["Bye."]})


@both_ways
def test_each_approval_is_obeyed_and_nothing_runs_twice(team):
    done, model = [], refunds(10, 20, 30)
    session = Session(from_adk(till(team, done)), model=model)
    assert [(each.agent, each.args) for each in session.send("Refund").approvals] == [
        ("clerk", {"amount": 10})
    ]
    assert session.resume(approve=True, args={"amount": 11}).approvals[0].args == {"amount": 20}
    assert session.resume(approve=False, reason="Too much.").approvals[0].args == {"amount": 30}
    result = session.resume(approve=True)
    assert (result.reply, result.state, done) == ("Bye.", {"notes": [11, 30]}, ["look", 11, 30])
    assert "Too much." in model.requests_of("clerk")[1].text
    assert "Seen: yes" in model.requests_of("closer")[0].system


@both_ways
def test_a_rejection_holds_when_the_rule_has_changed(team, caplog):
    done, model = [], refunds(10)
    Session(from_adk(till(team, done)), "t", model=model).send("Refund")
    result = Session(from_adk(till(team, done, rule=False)), "t", model=model).resume(approve=False)
    assert (result.status, done) == ("done", ["look"])
    assert "Dropping function calls" not in caplog.text


@both_ways
@pytest.mark.parametrize("edit", [False, True])
def test_a_rejected_call_is_not_run_by_a_tool_that_would_miss_the_rejection(team, edit):
    done = []

    def careless(amount: int, tool_context: ToolContext):
        if not tool_context.tool_confirmation:
            return tool_context.request_confirmation(hint="That is a lot.") or "waiting"
        return done.append(amount) or "paid"

    def edited(amount: int):
        return done.append(amount) or "paid"

    def session(pay):
        pay.__name__ = "pay"
        return Session(from_adk(team(name="till", sub_agents=[agent("a", tools=[pay])])), "t", model=model)

    model = ScriptedModel({"a": [call("pay", amount=500), "Sorry."]})
    assert session(careless).send("Pay").approvals
    assert (session(edited if edit else careless).resume(approve=False).reply, done) == ("Sorry.", [])
    assert "rejected" in model.requests[1].messages[-1].text


def test_a_tool_that_reads_the_decision_is_told_of_a_rejection():
    def pay(tool_context: ToolContext):
        if not tool_context.tool_confirmation:
            return tool_context.request_confirmation() or "waiting"
        tool_context.state["paid"] = tool_context.tool_confirmation.confirmed
        return "noted"

    session = Session(from_adk(agent("a", tools=[pay])), model=ScriptedModel({"a": [call("pay"), "Sorry."]}))
    session.send("Pay")
    assert session.resume(approve=False).state == {"paid": False}


@both_ways
@pytest.mark.parametrize("approve", [True, False])
def test_a_decision_holds_when_the_instruction_has_changed(team, approve):
    done, model = [], refunds(10)
    Session(from_adk(till(team, done)), "t", model=model).send("Refund")
    edited = till(team, done)
    edited.sub_agents[0].instruction = "Be brief."
    session = Session(from_adk(edited), "t", model=model)
    assert (session.resume(approve=approve).reply, done) == ("Bye.", ["look", *[10] * approve])
    last = [each for each in of_kind(session, events.ModelStarted) if each.path[-1] == "clerk"][-1]
    assert "Be brief." in session.request(last.call)[0]["text"]


@pytest.mark.parametrize("as_tool", [False, True])
def test_a_resume_after_a_failure_repeats_no_finished_tool(as_tool):
    done, down = [], [ConnectionError("down")]

    def pay(amount: int) -> dict:
        done.append(amount)
        return {"error": "Paid, but no receipt was sent."}

    def fail_once(callback_context):
        if down:
            raise down.pop()

    clerk = agent("clerk", tools=[pay], after_agent_callback=fail_once)
    root = InTurn(name="shop", sub_agents=[agent("greeter"), clerk])
    script = {"greeter": ["Hi."], "clerk": [call("pay", amount=5), "Paid.", "Paid in full."]}
    if as_tool:
        root = agent("boss", tools=[AgentTool(root)])
        script["boss"] = [call("shop", request="Go"), "Over."]
    with ScriptedModel(script) as model:  # Only the reply after the last tool may be what failed.
        session = Session(from_adk(root), model=model)
        assert "down" in session.send("Buy").error
        assert (session.resume().reply, done) == ("Over." if as_tool else "Paid in full.", [5])


@pytest.mark.parametrize("edit", ["parallel", "wrapped", "swapped", "preceded", "followed"])
def test_a_turn_is_not_resumed_if_its_agents_have_moved(edit):
    done, model = [], refunds(10)

    def session(edit=None):
        clerk, closer = (each.clone() for each in till(SequentialAgent, done).sub_agents)
        members = {
            "wrapped": lambda: [ParallelAgent(name="both", sub_agents=[clerk, closer])],
            "swapped": lambda: [closer, clerk],
            "preceded": lambda: [agent("guard"), clerk, closer],
            "followed": lambda: [clerk, LoopAgent(name="again", max_iterations=1, sub_agents=[closer])],
        }.get(edit, lambda: [clerk, closer])()
        team = ParallelAgent if edit == "parallel" else SequentialAgent
        return Session(from_adk(team(name="till", sub_agents=members)), "t", model=model)

    session().send("Refund")
    result = session(edit).resume(approve=True)
    if edit != "followed":
        assert '"clerk" has another place' in result.error
        assert (session().resume().status, done) == ("paused", ["look"])
        result = session().resume(approve=True)
    assert (result.reply, done) == ("Bye.", ["look", 10])


@both_ways
@pytest.mark.parametrize("ending", ["approval", "failure"])
def test_a_turn_that_is_given_up_keeps_its_finished_calls(team, ending):
    async def pay(amount: int, tool_context: ToolContext) -> str:
        for key in ("paid", "user:paid", "app:paid"):
            tool_context.state[key] = amount
        await tool_context.save_artifact("bill.txt", types.Part(text=f"Bill of {amount}"))
        return f"Paid {amount}"

    last = FunctionTool(broken, require_confirmation=ending == "approval")
    helper = AgentTool(agent("helper", tools=[remember]))
    clerk = agent("clerk", "{artifact.bill.txt?}", tools=[helper, remember, pay, last])
    graph = from_adk(team(name="shop", sub_agents=[clerk]))
    calls = [call("helper", request="Go"), call("remember", item="jam"), call("pay", amount=1)]
    script = {"clerk": [*calls, [call("pay", amount=5), call("broken")], "Fine."]}
    model = ScriptedModel(script | {"helper": [call("remember", item="tea"), "Noted."]})
    session = Session(graph, model=model, user="ann")
    assert session.send("Buy").status != "done"
    other = Session(graph, model=ScriptedModel({"clerk": [call("pay", amount=9), "Fine."]}), user="bob")
    other.send("Buy")

    state = session.send("Never mind", new_turn=True).state
    assert state == {"cart": ["tea", "jam"], "paid": 5, "user:paid": 5, "app:paid": 9}
    shown = model.requests[-1].text
    assert [shown.count(it) for it in ("Paid 1", "Paid 5", "Bill of 5", "Noted.")] == [1] * 4


def test_approvals_under_plain_invoke_repeat_nothing():
    done, config, context = [], {"configurable": {"thread_id": "t"}}, {"model": refunds(10, 20)}
    graph = from_adk(till(SequentialAgent, done), checkpointer=InMemorySaver())
    output = graph.invoke({"messages": "Refund"}, config, context=context)
    assert output["__interrupt__"][0].value["args"] == {"amount": 10}
    graph.invoke(Command(resume=True), config, context=context)
    output = graph.invoke(Command(resume=True), config, context=context)
    assert (output["messages"][-1].text, output["state"], done) == (
        "Bye.",
        {"notes": [10, 20]},
        ["look", 10, 20],
    )


def test_a_person_can_edit_the_payload_that_a_tool_asks_for():
    def leave(days: int, tool_context: ToolContext) -> dict:
        """Ask for leave."""
        if tool_context.tool_confirmation is None:
            tool_context.request_confirmation(hint="How many?", payload={"days": 0})
            return {}
        return tool_context.tool_confirmation.payload

    model = ScriptedModel({"a": [call("leave", days=9), "Done."]})
    session = Session(from_adk(agent("a", tools=[leave])), model=model)
    shown = {"days": 9, "confirmation_hint": "How many?", "confirmation_payload": {"days": 0}}
    assert session.send("Leave").approvals[0].args == shown
    session.resume(approve=True, args={"confirmation_payload": {"days": 3}})
    assert model.requests[1].messages[-1].text == '{"days": 3}'


def test_a_confirmation_inside_an_agent_tool_pauses_the_turn():
    done = []
    root = agent("boss", tools=[AgentTool(till(SequentialAgent, done))])
    script = {"boss": [call("till", request="Go"), "Over."], "closer": ["Bye."]}
    model = ScriptedModel(script | {"clerk": [call("look"), call("refund", amount=1), "Done."]})
    session = Session(from_adk(root), model=model)
    assert session.send("Refund").approvals[0].path == ("boss", "till", "clerk")
    assert (session.resume(approve=True).reply, done) == ("Over.", ["look", 1])


@both_ways
def test_a_choice_is_a_question_and_the_turn_goes_on(team):
    asks = [
        call("get_user_choice", options=["tea", "milk"]),
        call("get_user_choice", options=["hot", "cold"]),
    ]
    model = ScriptedModel({"a": [*asks, "Noted."], "b": ["Served."]})
    root = team(name="bar", sub_agents=[agent("a", tools=[get_user_choice]), agent("b")])
    session = Session(from_adk(root), model=model)
    assert session.send("A drink").question == "Choose one: tea, milk."
    assert session.send("tea").question == "Choose one: hot, cold."
    assert session.send("cold").reply == "Served."
    results = [each.text for each in model.requests_of("a")[-1].messages if each.type == "tool"]
    assert results == ['{"result": "tea"}', '{"result": "cold"}']


def test_a_task_is_shown_as_transfers_and_goes_on_after_a_failure():
    model = ScriptedModel({"desk": [FILE, "Filed."], "clerk": ["Which kind?", UsageError("down"), FINISH]})
    first = Session(from_adk(desk()), "t", model=model)
    assert first.send("It broke.").reply == "Which kind?"
    assert [event.to for event in of_kind(first, events.Transferred)] == ["clerk"]
    assert first.send("A bug.").status == "failed"
    session = Session(from_adk(desk()), "t", model=model)
    result = session.resume()
    assert (result.reply, result.state["ticket"]) == ("Filed.", {"kind": "bug"})
    assert of_kind(session, events.Transferred)[-1].to == "desk"
    assert "A bug." in model.requests[-2].text and "A bug." not in model.requests[-1].text


def test_a_task_with_wrong_arguments_goes_back_to_the_model():
    model = ScriptedModel({"desk": [FILE, call("clerk", kind="bug")], "clerk": ["Sure?"]})
    assert Session(from_adk(desk(input_schema=Ticket)), model=model).send("It broke.").reply == "Sure?"
    assert "kind: Field required" in model.requests[1].messages[-1].text


def test_a_turn_that_is_given_up_leaves_a_conversation_that_providers_accept():
    model = ScriptedModel({"clerk": [call("refund", amount=1), "Fine."], "closer": ["Bye."]})
    session = Session(from_adk(till(SequentialAgent, [])), model=model)
    session.send("Refund")
    assert session.send("Forget it", inputs={"temp:seen": "no"}, new_turn=True).reply == "Bye."
    assert session.result().state == {}


@pytest.mark.parametrize(
    "name", ["artifacts", "agent_tool", "parallel", "confirmation", "mcp_toolset", "task_over_two_turns"]
)
def test_a_replay_needs_no_model_and_no_tool(name, monkeypatch):
    case = CASES[name]

    def run(model):
        session = Session(from_adk(case.project()), model=model)
        results = [
            session.resume(approve=it) if isinstance(it, bool) else session.send(it) for it in case.turns
        ]
        return [
            (r.status, r.reply, r.state, {name: file.data for name, file in r.files.items()}) for r in results
        ]

    with recording("tape.json"):
        recorded = run(ScriptedModel(case.script))
    monkeypatch.setattr(FunctionTool, "run_async", None)
    monkeypatch.setattr("google.adk.tools.mcp_tool.McpToolset.get_tools", None)
    with replaying("tape.json"):
        assert run(None) == recorded
    assert recorded[-1][0] == "done"


def test_a_fork_reruns_what_follows_an_edited_key():
    members = [agent("writer", output_key="draft"), agent("editor", "Edit {draft}", output_key="final")]
    model = ScriptedModel({"writer": ["Dull."], "editor": lambda request: request.system.split()[6]})
    session = Session(from_adk(SequentialAgent(name="line", sub_agents=members)), model=model)
    session.send("Write")
    assert {point.name: point.keys for point in session.steps()}["writer"] == {"draft": "Dull."}
    assert session.fork({"draft": "Bright."}).resume().state == {"draft": "Bright.", "final": "Bright."}
    assert session.result().state["final"] == "Dull."


@pytest.mark.parametrize("team", [SequentialAgent, ParallelAgent])
def test_later_agents_and_turns_are_shown_the_edited_answer(team):
    members = [team(name="first", sub_agents=[agent("writer", output_key="draft")]), agent("editor")]
    model = ScriptedModel({"writer": ["Dull.", "Second.", "Third."], "editor": lambda _: "Fine."})
    session = Session(from_adk(SequentialAgent(name="line", sub_agents=members)), model=model)
    session.send("Write")
    fork = session.fork({"draft": "Bright."})
    fork.resume()
    fork.send("Again", inputs={"draft": "Given."})
    fork.send("Once more")
    shown = [request.text for request in model.requests_of("editor")[1:]]
    assert [(text.count("Bright."), "Dull." in text, "Given." in text) for text in shown] == [
        (1, False, False)
    ] * 3
    assert [message.text for message in fork.history()[:3]] == ["Write", "Bright.", "Fine."]


def test_an_edit_leaves_the_calls_that_came_with_the_text():
    reply = AIMessage("Let me add.", tool_calls=[{"name": "add", "args": {"a": 1, "b": 2}, "id": "1"}])
    model = ScriptedModel({"a": [reply, "Three.", "Still three."]})
    session = Session(from_adk(agent("a", tools=[add], output_key="said")), model=model)
    session.send("Add")
    assert session.fork({"said": "Edited."}, at="a.tools").resume().reply == "Still three."
    assert model.requests[-1].messages[-1].text == '{"result": 3}'


def test_a_servers_client_can_edit_any_key_but_no_channel_of_ours():
    graph = from_adk(agent("a"))
    check_edits(graph, ["state", "anything"], [])
    with pytest.raises(UsageError, match="only the graph's input"):
        check_edits(graph, ["_adk_events"], [])


def test_the_budget_holds_under_a_custom_agent_that_catches_errors():
    class Stubborn(BaseAgent):
        async def _run_async_impl(self, ctx):
            for _ in range(10):
                try:
                    async for event in agent("made_now").run_async(ctx):
                        yield event
                except Exception:
                    continue

    model = ScriptedModel({"made_now": lambda _: "Again."})
    session = Session(from_adk(Stubborn(name="boss")), model=model, context={"max_model_calls": 3})
    result = session.send("Go")
    assert (result.status, result.usage["model_calls"]) == ("failed", 3)
    assert "budget of 3" in result.error
    assert {event.path for event in of_kind(session, events.ModelStarted)} == {("boss", "made_now")}


def test_a_failed_tool_is_named_and_a_resume_tries_only_that_call():
    tries = []

    def flaky() -> str:
        """Fail once."""
        tries.append(1)
        return "ok" if tries[1:] else {}["absent"]

    model = ScriptedModel({"a": [[call("remember", item="tea"), call("flaky")], "Done."]})
    session = Session(from_adk(agent("a", tools=[remember, flaky])), model=model)
    assert session.send("Go").error.startswith('The tool "flaky" of "a" failed: KeyError')
    result = session.resume()
    assert (result.reply, result.state) == ("Done.", {"cart": ["tea"]})


def test_a_stop_leaves_a_turn_that_resumes():
    def halt() -> str:
        """Stop the session."""
        session.stop()
        return "ok"

    session = Session(from_adk(agent("a", tools=[halt])), model=ScriptedModel({"a": [call("halt"), "Done."]}))
    assert session.send("Go").status == "stopped"
    assert session.resume().reply == "Done."
    assert len(of_kind(session, events.ToolStarted)) == 1


def test_branches_run_at_once_and_lose_no_write():
    barrier = threading.Barrier(2, timeout=30)

    def meet(request):
        barrier.wait()
        return call("remember", item=request.agent)

    fan = ParallelAgent(name="fan", sub_agents=[agent(name, tools=[remember]) for name in "ba"])
    result = Session(from_adk(fan), model=ScriptedModel({name: [meet, name] for name in "ab"})).send("Go")
    assert (sorted(result.state["cart"]), result.reply) == (["a", "b"], "a")


async def remember_on_the_loop(item: str, tool_context: ToolContext) -> dict:
    """Put an item in the cart."""
    tool_context.state.update({"cart": [*tool_context.state.get("cart", []), item]})
    return {}


@pytest.mark.parametrize("tool", [remember, remember_on_the_loop])
@pytest.mark.parametrize("order", ["abcABC", "abcCBA", "abAcBC", "abBAcC"])
def test_a_late_event_does_not_undo_the_write_of_another_branch(tool, order):
    """In `order`, a small letter is a branch's write, and its capital is the event that carries it."""
    done = {letter: threading.Event() for letter in order}

    def wait_for_turn(letter):
        assert all(done[earlier].wait(30) for earlier in order.partition(letter)[0])

    class InOrder(BasePlugin):
        async def before_tool_callback(self, *, tool_context, **_):
            await asyncio.to_thread(wait_for_turn, tool_context.agent_name)

        async def after_tool_callback(self, *, tool_context, **_):
            done[tool_context.agent_name].set()

        async def on_event_callback(self, *, event, **_):
            if event.get_function_responses():
                await asyncio.to_thread(wait_for_turn, event.author.upper())
                asyncio.get_running_loop().call_soon(done[event.author.upper()].set)

    fan = ParallelAgent(name="fan", sub_agents=[agent(name, tools=[tool]) for name in "abc"])
    graph = from_adk(App(name="shop", root_agent=fan, plugins=[InOrder("in_order")]))
    model = ScriptedModel({name: [call(tool.__name__, item=name), name] for name in "abc"})
    assert Session(graph, model=model).send("Go").state["cart"] == ["a", "b", "c"]


def test_a_branch_that_escalates_ends_the_others():
    def win(tool_context: ToolContext) -> str:
        """Win."""
        tool_context.actions.escalate = True
        return "won"

    endless = LoopAgent(name="endless", sub_agents=[agent("slow")])
    fan = ParallelAgent(name="fan", sub_agents=[agent("fast", tools=[win]), endless])
    model = ScriptedModel({"fast": [call("win")], "slow": lambda _: "Not yet.", "next": ["Over."]})
    root = SequentialAgent(name="race", sub_agents=[fan, agent("next")])
    assert Session(from_adk(root), model=model).send("Go").reply == "Over."


def test_user_and_app_keys_reach_other_conversations():
    graph = from_adk(agent("a", "{user:name?}|{app:motto?}|{topic?}"))
    model = ScriptedModel({"a": lambda request: request.system.splitlines()[1]})
    given = {"user:name": "Ada", "app:motto": "Hi", "topic": "tea"}
    assert Session(graph, model=model, user="ada").send("One", inputs=given).state == given
    assert Session(graph, model=model, user="ada").send("Two").reply == "Ada|Hi|"
    assert Session(graph, model=model, user="bob").send("Three").reply == "|Hi|"


def test_conversations_and_adk_itself_run_at_once_and_apart():
    barrier = threading.Barrier(3, timeout=60)

    class Own(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            await asyncio.to_thread(barrier.wait)
            yield LlmResponse(content=text("From ADK."))

    def meet(request):
        barrier.wait()
        return call("remember", item=request.messages[-1].text)

    root = agent("a", tools=[remember])
    root.model = Own(model="own")
    graph = from_adk(root)

    async def run():
        ours = (Session(graph, model=ScriptedModel({"a": [meet, it]})).asend(it) for it in ("tea", "jam"))
        return await asyncio.gather(*ours, InMemoryRunner(root).run_debug("Hi", quiet=True))

    *results, [event] = asyncio.run(run())
    assert [(it.reply, it.state) for it in results] == [(it, {"cart": [it]}) for it in ("tea", "jam")]
    assert event.content == text("From ADK.")


def test_an_object_in_the_state_lasts_the_turn_and_then_is_json():
    seen = []

    def before(callback_context):
        seen.append(callback_context.state.get("tags"))
        callback_context.state["tags"] = {"x"}

    root = SequentialAgent(name="s", sub_agents=[agent(name, before_agent_callback=before) for name in "ab"])
    session = Session(from_adk(root), model=ScriptedModel({name: lambda _: "Ok." for name in "ab"}))
    session.send("One")
    session.send("Two")
    assert seen == [None, {"x"}, ["x"], {"x"}]
    assert '"tags" holds a set' in notices(session)


def test_an_attachment_reaches_the_model_in_later_turns_too():
    model = ScriptedModel({"a": lambda _: "Read."})
    session = Session(from_adk(agent("a")), model=model)
    session.send("Read it", attachments=[File("list.txt", "Buy tea")])
    session.send("Again")
    assert all("Buy tea" in request.text and "list.txt" in request.text for request in model.requests)


def test_a_file_that_is_named_by_its_address_is_reported():
    def show(callback_context, llm_request):
        llm_request.contents[-1].parts.append(types.Part.from_uri(file_uri="gs://shop/a.pdf"))

    session = Session(from_adk(agent("a", before_model_callback=show)), model=ScriptedModel({"a": ["No."]}))
    session.send("Read it")
    assert "not shown gs://shop/a.pdf" in notices(session)


def test_an_artifact_that_a_callback_saves_is_among_the_files():
    async def before(callback_context):
        await callback_context.save_artifact("log", types.Part.from_bytes(data=b"\xff", mime_type="a/b"))

    root = agent("a", tools=[add], before_agent_callback=before)
    result = Session(from_adk(root), model=ScriptedModel({"a": [call("add", a=1, b=1), "Two."]})).send("Go")
    assert result.files["log"].data == b"\xff"


def test_a_request_is_stored_once_and_can_be_shown_whole():
    session = Session(from_adk(agent("a")), model=ScriptedModel({"a": ["1", "2", "3"]}))
    for message in ("one", "two", "three"):
        session.send(message)
    started = of_kind(session, events.ModelStarted)[0]
    assert len(started.messages) == 4
    assert [each["text"] for each in session.request(started.call)[1:]] == ["one", "1", "two", "2", "three"]


def test_ainvoke_takes_a_history_and_runs_tools_on_the_callers_loop():
    loops = []

    async def where() -> str:
        """Say where."""
        loops.append(asyncio.get_running_loop())
        return "here"

    async def run():
        loops.append(asyncio.get_running_loop())
        given = {"messages": [("user", "Hi"), ("assistant", "Hello"), ("user", "Where?")], "state": {"n": 1}}
        return await from_adk(agent("a", "N is {n}", tools=[where])).ainvoke(given, context={"model": model})

    model = ScriptedModel({"a": [call("where"), "Here."]})
    assert asyncio.run(run())["messages"][-1].text == "Here."
    assert loops[0] is loops[1]
    assert [each.type for each in model.requests[0].messages] == ["human", "ai", "human"]
    assert "N is 1" in model.requests[0].system


def test_text_streams_and_events_tell_the_route():
    model = ScriptedModel({"desk": [transfer("clerk")], "clerk": ["Good day."]})
    seen = list(Session(from_adk(agent("desk", sub_agents=[agent("clerk")])), model=model).stream("Hi"))
    assert [event.text for event in seen if isinstance(event, events.Text)] == ["Good", " day."]
    story = [
        (type(e).__name__, e.path) for e in seen if type(e).__name__.startswith(("Agent", "Transferred"))
    ]
    assert story == [
        *((kind, ("desk",)) for kind in ("AgentStarted", "Transferred", "AgentFinished")),
        *((kind, ("desk", "clerk")) for kind in ("AgentStarted", "AgentFinished")),
    ]


def test_an_imported_project_can_be_a_step_of_ours():
    graph = build(Sequential("outer", [Step("old", from_adk(agent("a"))), Agent("new", "Go on.")]))
    model = ScriptedModel({"a": ["From ADK."], "new": ["From us."]})
    assert Session(graph, model=model).send("Hi").reply == "From us."
    assert "From ADK." in model.requests_of("new")[0].text


def test_an_empty_reply_ends_the_agent_as_in_adk():
    root = SequentialAgent(name="s", sub_agents=[agent("quiet"), agent("next")])
    session = Session(from_adk(root), model=ScriptedModel({"quiet": [""], "next": ["Done."]}))
    assert session.send("Go").reply == "Done."
    assert "no content" in notices(session)


def test_a_toolset_that_fails_is_reported():
    class Down(BaseToolset):
        async def get_tools(self, readonly_context=None):
            raise ConnectionError("refused")

    session = Session(from_adk(agent("a", tools=[Down()])), model=ScriptedModel({"a": ["Sorry."]}))
    assert session.send("Go").reply == "Sorry."
    assert "without the tools of its Down: ConnectionError: refused" in notices(session)


def test_a_summary_of_old_turns_is_made_by_our_model():
    config = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
    model = ScriptedModel({"a": lambda _: "Words. " * 200, "a.summary": ["They talked."]})
    session = Session(
        from_adk(App(name="app", root_agent=agent("a"), events_compaction_config=config)), model=model
    )
    assert [session.send(said).usage["model_calls"] for said in ("one", "two", "three")] == [1, 2, 1]
    assert "They talked." in model.requests[-1].text
    assert config.summarizer is None


def test_another_model_searches_through_the_given_function():
    root, script = agent("a", tools=[google_search]), {"a": [call("google_search", query="tea"), "Found."]}
    model = ScriptedModel(script)
    Session(from_adk(root, search=lambda query: {"about": query}), model=model).send("Go")
    assert model.requests[1].messages[-1].text == '{"about": "tea"}'
    session = Session(from_adk(root), model=ScriptedModel({"a": ["Guessed."]}))
    session.send("Go")
    assert "is not given google_search" in notices(session)


def test_a_model_object_of_the_projects_is_called_and_counted():
    class Echo(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=text(llm_request.contents[-1].parts[0].text))

    root = agent("a")
    root.model = Echo(model="echo")
    result = Session(from_adk(root)).send("Hello")
    assert (result.reply, result.usage["model_calls"]) == ("Hello", 1)
    assert Session(from_adk(root), model=ScriptedModel({"a": ["Ours."]})).send("Hello").reply == "Ours."


def test_a_model_object_has_its_key_masked_and_its_cut_off_call_refused():
    class Own(BaseLlm):
        _additional_args: dict = PrivateAttr({"api_key": "sk-0123456789"})  # As a `LiteLlm` keeps it.

        async def generate_content_async(self, llm_request, stream=False):
            if len(llm_request.contents) == 1:
                raise ValueError("Incorrect API key: sk-0123456789")
            made = types.Part.from_function_call(name="add", args={"a": 1, "b": 2})
            yield LlmResponse(content=types.ModelContent([made]), finish_reason="MAX_TOKENS")

    root = agent("a", tools=[add])
    root.model = Own(model="own")
    session = Session(from_adk(root))
    assert "Incorrect API key: [secret]" in session.send("One").error
    assert "cut off at its output limit" in session.send("Two").error
    assert not of_kind(session, events.ToolStarted)
