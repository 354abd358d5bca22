"""ADK's `Workflow` graphs, as graphs of ours."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from google.adk import Context
from google.adk.tools import FunctionTool
from google.adk.workflow import DEFAULT_ROUTE, JoinNode, RetryConfig, node
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from graphtroupe import Session, events
from graphtroupe.adk import from_adk
from graphtroupe.errors import UsageError
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.adk.agent_cases import Ticket, agent
from tests.adk.differential import Case, assert_same, compare, on_adk, on_graphtroupe
from tests.adk.random_workflows import random_tangle, random_workflow
from tests.adk.workflow_cases import CASES, asking, echo, flow, rounds, split, step, words

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")


@pytest.mark.parametrize("name", CASES)
def test_a_feature_works_as_on_adk(name):
    case = CASES[name]
    theirs = on_adk(case)
    expected = {"status": "done"} | case.expect
    assert {field: getattr(theirs[-1], field) for field in expected} == expected, theirs[-1].error
    assert_same(theirs, on_graphtroupe(case))


@pytest.mark.parametrize("seed", range(10))
def test_a_random_workflow_works_as_on_adk(seed):
    assert [turn.status for turn in compare(random_workflow(seed))] == ["done", "done"]


@pytest.mark.parametrize("seed", range(10))
def test_each_node_of_a_random_tangle_runs_as_often_as_on_adk(seed):
    [turn] = compare(random_tangle(seed))
    assert turn.status == "done" and turn.state


def session_of(project, script=None, thread=None, **options):
    return Session(from_adk(project), thread, model=ScriptedModel(script or {}), **options)


def of_kind(session, kind):
    return [event for event in session.events() if isinstance(event, kind)]


def test_each_node_is_a_node_and_each_route_a_labelled_edge():
    a, inner = step("a"), flow(("START", step("a"), step("b")), name="inner")
    graph = from_adk(flow(("START", a, rounds(2), {"again": a, DEFAULT_ROUTE: inner})))
    assert {(edge.source, edge.data, edge.target) for edge in graph.get_graph().edges} == {
        ("__start__", None, "turn.start"),
        ("turn.start", "start", "flow"),
        ("flow", None, "flow/a"),
        ("flow/a", None, "again"),
        ("again", "again", "flow/a"),
        ("again", "default", "inner"),
        ("inner", None, "flow/inner/a"),
        ("flow/inner/a", None, "b"),
        ("b", None, "inner.done"),
        ("inner.done", None, "flow.done"),
        ("flow.done", None, "__end__"),
    }


def test_events_tell_what_each_node_did():
    session = session_of(CASES["tool_nodes"].project())
    session.send('{"a": 1, "b": 2}')
    finished = [(e.path, e.answer, e.keys) for e in of_kind(session, events.AgentFinished)]
    assert finished == [
        (("flow", "add"), "3", {}),
        (("flow", "as_item"), '{"item": "3"}', {}),
        (("flow", "remember"), '{"cart": ["3"]}', {"cart": ["3"]}),
    ]
    assert [e.name for e in of_kind(session, events.ToolFinished)] == ["add", "remember"]


def test_a_route_that_no_edge_has_is_reported():
    session = session_of(CASES["routes_of_other_types_and_no_match"].project())
    assert session.send("9").status == "done"
    assert 'No edge from "choose" has the route 9' in of_kind(session, events.Notice)[0].text


def test_branches_and_workers_run_at_once():
    three = threading.Barrier(3, timeout=20)

    def meet(node_input):
        three.wait()
        return node_input

    branches = (node(meet, name="one"), node(meet, name="each", parallel_worker=True))
    result = session_of(flow(("START", split, branches, JoinNode(name="join")))).send("x y")
    assert result.reply == '{"one": ["x", "y"], "each": ["x", "y"]}'


def works():
    """It logs each piece of work, and kills the process at the last if told to."""

    def log(node_input):
        if node_input == "z" and os.environ.get("KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        with Path("done.txt").open("a") as done:
            done.write(f"{node_input}\n")
        return node_input

    @node(rerun_on_resume=True)
    async def each(ctx: Context, node_input: str):
        said = await ctx.run_node(agent("b"), "go")
        return [said, *[await ctx.run_node(log, word) for word in node_input.split()]]

    return flow(("START", words, log, flow(("START", agent("a"), each), name="inner"), step("c")))


def run_until_killed():
    session_of(works(), {"a": "x y z", "b": "hello"}, "t").send("first")


def test_a_killed_turn_resumes_without_repeating_a_node():
    code = "from tests.adk.test_workflows import run_until_killed as run; run()"
    env = os.environ | {"KILL": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run([sys.executable, "-c", code], env=env).returncode == -signal.SIGKILL
    result = session_of(works(), thread="t").resume()
    assert result.reply == "c(['hello', 'x', 'y', 'z'])", result.error
    assert Path("done.txt").read_text().split() == ["first", "x", "y", "z"]


def test_after_a_failure_only_the_failed_item_and_what_follows_run():
    ran, broken = [], {"y"}

    @node(parallel_worker=True, max_parallel_workers=1)
    def item(ctx: Context, node_input: str):
        if node_input in broken:
            raise ValueError("out of stock")
        ran.append(node_input)
        ctx.state[node_input] = ctx.state[f"temp:{node_input}"] = True
        return {node_input}

    def last(ctx: Context, node_input):
        return repr([node_input["item"], ctx.state["temp:x"]])

    def beside():
        ran.append("beside")

    session = session_of(flow(("START", split, (item, beside), JoinNode(name="join"), last)))
    assert "out of stock" in session.send("x y z").error
    broken.clear()
    result = session.resume()
    assert (result.reply, result.state) == ("[[{'x'}, {'y'}, {'z'}], True]", dict.fromkeys("xyz", True))
    assert sorted(ran) == ["beside", "x", "y", "z"]


def test_an_output_that_cannot_be_stored_is_passed_on_whole_until_a_pause():
    def kind(node_input):
        return type(node_input["make"]).__name__

    def make():
        return threading.Event()

    assert session_of(flow(("START", (make, words), JoinNode(name="join"), kind))).send("go").reply == "Event"
    session = session_of(flow(("START", (make, asking("ask")), JoinNode(name="join"), kind)))
    session.send("go")
    assert session.send("yes").reply == "str"
    assert "is now JSON" in of_kind(session, events.Notice)[0].text


def test_a_wrong_answer_is_asked_for_again_and_both_enter_the_history():
    session = session_of(flow(("START", asking("ask", response_schema=Ticket, payload={"id": 7}), step("b"))))
    assert session.send("go").question == 'ask?\n{"id": 7}'
    assert "a JSON object with kind, urgent" in session.send("a bug").question
    assert session.send('{"kind": "bug"}').reply == "b({'kind': 'bug', 'urgent': False})"
    said = [str(message.text) for message in session.history() if message.type == "human"]
    assert said == ["go", "a bug", '{"kind": "bug"}']


def test_a_new_turn_gives_up_a_question():
    session = session_of(CASES["other_branches_go_on_while_questions_wait"].project())
    session.send("first")
    assert session.send("again", new_turn=True).question == "one?"
    session.send("x")
    assert session.send("y").reply == '{"one": "x", "inner": "c(y)", "b": "b(a(again))"}'


def test_a_turn_is_not_resumed_without_the_node_that_it_waits_at():
    session_of(flow(("START", asking("ask"), step("b"))), thread="t").send("go")
    with pytest.raises(UsageError, match="ask"):
        session_of(flow(("START", asking("renamed"), step("b"))), thread="t").send("yes")
    assert session_of(flow(("START", asking("ask"), step("c"))), thread="t").send("yes").reply == "c(yes)"


def test_the_arguments_of_a_confirmed_node_cannot_be_changed():
    session = session_of(CASES["node_that_needs_confirming"].project())
    assert session.send("tea").approvals[0].args == {"node_input": "tea"}
    refused = session.resume(approve=True, args={"node_input": "jam"})
    assert "none may change" in refused.approvals[0].problem
    assert session.resume(approve=True).state == {"a": ["tea"]}


def test_an_agent_with_a_task_asks_until_it_has_finished():
    def project():
        return flow(("START", agent("a", mode="task", output_schema=Ticket), step("b")))

    script = {"a": ["What kind?", "Urgent?", call("finish_task", kind="bug", urgent=True)]}
    case = Case(project, script, ("first", "a bug", "yes"))
    theirs, ours = on_adk(case), on_graphtroupe(case)
    assert [turn.waiting for turn in ours] == [[turn.reply] for turn in theirs[:2]] + [[]]
    last = ours[2].shown[0]["contents"]
    assert last[0] == "human: first"  # ADK loses it, and shows the latest answer twice.
    last[0] = "human: yes"
    assert_same(theirs[2:], ours[2:])


def test_an_agents_own_question_is_put_once():
    from google.adk.tools import get_user_choice

    script = {"a": [call("get_user_choice", options=["tea", "jam"]), "tea it is"]}
    session = session_of(flow(("START", agent("a", tools=[get_user_choice]), step("b"))), script)
    assert session.send("go").question == "Choose one: tea, jam."
    assert session.send("tea").reply == "b(tea it is)"


def test_the_budget_ends_a_cycle_and_is_not_retried():
    a, retries = agent("a"), RetryConfig(max_attempts=5, initial_delay=0)
    project = flow(("START", a, rounds(1000), {"again": a}), retry_config=retries)
    result = session_of(project, {"a": echo}, context={"max_model_calls": 3}).send("go")
    assert (result.status, result.usage["model_calls"], result.state) == ("failed", 3, {"rounds": 3})


def test_an_agent_that_is_retried_is_reported_as_one_run_after_another():
    a = node(agent("a"), retry_config=RetryConfig(max_attempts=2, initial_delay=0))
    session = session_of(flow(("START", a)), {"a": [ValueError("odd"), "one"]})
    assert session.send("go").status == "done"
    told = of_kind(session, events.AgentStarted | events.AgentFailed | events.AgentFinished)
    assert [type(event).__name__[5:] for event in told] == ["Started", "Failed", "Started", "Finished"]
    assert {event.path for event in told} == {("flow", "a")}


def test_a_fork_takes_the_route_that_an_edited_key_leads_to():
    def choose(ctx: Context, kind: str):
        ctx.route = kind

    project = flow(("START", agent("a", output_key="kind"), choose, {"x": step("x"), "y": step("y")}))
    session = session_of(project, {"a": "x"})
    assert session.send("go").reply == "x(None)"
    assert session.fork({"kind": "y"}).resume().reply == "y(None)"


def test_a_forks_edit_of_an_answer_is_the_next_nodes_input():
    session = session_of(flow(("START", agent("a", output_key="said"), step("b"))), {"a": ["old"] * 2})
    assert session.send("go").reply == "b(old)"
    fork = session.fork({"said": "new"})
    assert (fork.resume().reply, fork.send("again").reply) == ("b(new)", "b(old)")


def test_a_replay_needs_no_model_and_no_tool():
    calls = []

    def fetch(page: str, tool_context: Context) -> dict:
        """Fetch a page."""
        calls.append(page)
        tool_context.state["fetched"] = page
        return {"page": page}

    def run(script):
        project = flow(("START", agent("a"), FunctionTool(fetch, require_confirmation=True), step("b")))
        session = session_of(project, script)
        session.send("go")
        return session.resume(approve=True)

    with recording("run.json"):
        first = run({"a": "home"})
    with replaying("run.json"):
        again = run({})
    assert (again.reply, again.state, calls) == ("b({'page': 'home'})", first.state, ["home"])
    assert first.state["fetched"] == "home"


def test_invoke_and_ainvoke():
    graph = from_adk(CASES["question_in_a_dynamic_node"].project(), checkpointer=InMemorySaver())
    config, context = {"configurable": {"thread_id": "t"}}, {"model": ScriptedModel({"a": "one"})}
    paused = graph.invoke({"messages": [("user", "go")]}, config, context=context)
    assert paused["__interrupt__"][0].value["question"] == "ask?"
    graph.invoke(Command(resume="x"), config, context=context)
    done = asyncio.run(graph.ainvoke(Command(resume="y"), config, context=context))
    assert done["messages"][-1].text == "b(one x y)"


@pytest.mark.parametrize("in_node", [False, True])
def test_a_workflow_that_serves_as_a_tool_can_ask_twice(in_node):
    edges = ("START", asking("one"), asking("two"), step("c", require_confirmation=True))
    caller = agent("a", tools=[flow(edges, name="inner", input_schema=Ticket, description="Asks.")])
    script = {"a": [call("inner", kind="bug"), echo]}
    session = session_of(flow(("START", caller)) if in_node else caller, script)
    assert [session.send(said).question for said in ("go", "x", "y")] == ["one?", "two?", None]
    result = session.resume(approve=True)
    assert (result.reply, result.state) == ('re: {"result": "c(y)"}', {"one": 1, "two": 1, "c": ["y"]})
