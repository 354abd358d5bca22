"""One small ADK project for each feature of its `Workflow` graphs."""

import asyncio
import datetime
from dataclasses import dataclass

from google.adk import Context, Event, Workflow
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.events import RequestInput
from google.adk.plugins import BasePlugin
from google.adk.tools import FunctionTool
from google.adk.workflow import DEFAULT_ROUTE, Edge, JoinNode, Node, RetryConfig, node
from pydantic import BaseModel

from graphtroupe.testing import call
from tests.adk.agent_cases import Ticket, add, agent, note, remember, transfer
from tests.adk.differential import Case

CASES = {}


def case(script, *turns, ordered=True, **expect):
    def register(project):
        CASES[project.__name__] = Case(project, script, turns or Case.turns, ordered, expect)
        return project

    return register


def flow(*edges, name="flow", **options):
    return Workflow(name=name, edges=list(edges), **options)


def step(name, **options):
    """Wraps its input in its name, and keeps every input that it had."""

    def run(ctx: Context, node_input):
        ctx.state[name] = [*ctx.state.get(name, []), node_input]
        return f"{name}({node_input})"

    return node(run, name=name, **options)


def words(node_input: str):
    return node_input


def split(node_input: str):
    return node_input.split()


def echo(request):
    return f"re: {request.messages[-1].text}"


def rounds(cap):
    def again(ctx: Context, node_input):
        ctx.state["rounds"] = ctx.state.get("rounds", 0) + 1
        return Event(output=node_input, route="again" if ctx.state["rounds"] % cap else "done")

    return node(again)


# Edges


@case({}, reply="b(a(second))", state={"a": ["first", "second"], "b": ["a(first)", "a(second)"]})
def chain():
    return flow(("START", words, step("a"), step("b")))


@case({}, reply=None)
def no_edges():
    return flow()


@case(
    {},
    "x",
    "y",
    "z",
    "x y",
    ordered=False,
    state={"a": ["x", "x y"], "b": ["y", "x y"], "c": ["z"]},
    reply="end",
)
def routes_and_a_default():
    def choose(node_input: str):
        return Event(output=node_input, route=node_input.split())

    def end():
        return "end"

    a, b, c = step("a"), step("b"), step("c")
    return flow(("START", choose, {"x": a, "y": b, DEFAULT_ROUTE: c}), ((a, b, c), end))


@case({}, "0", "2", "3", "9", state={"a": [0], "b": [2, 3]}, reply=None)
def routes_of_other_types_and_no_match():
    @node
    def choose(ctx: Context, node_input: str):
        ctx.route = int(node_input) or False
        return int(node_input)

    return flow(
        ("START", choose, {False: step("a")}), Edge(from_node=choose, to_node=step("b"), route=[2, 3])
    )


@case({}, reply={"a": "a(second)", "c": "c(b(second))"})
def join_of_uneven_branches():
    join, start = JoinNode(name="join"), node(words)
    return flow(("START", start), (start, step("a"), join), (start, step("b"), step("c"), join))


@case({}, "first", reply=None)
def join_that_never_fires():
    def choose():
        return Event(route="x")

    a, b = step("a"), step("b")
    return flow(("START", choose, {"x": a, "y": b}), ((a, b), JoinNode(name="join"), step("c")))


@case({}, "first", reply={"__START__": "first", "words": "first"})
def join_with_start():
    join = JoinNode(name="join")
    return flow(("START", words, join), ("START", join), input_schema=str)


@case({}, "first", reply="d(c(first))")
def several_triggers_run_a_node_several_times():
    return flow(("START", words, (step("a"), step("b"), step("c")), step("d")))


@case({}, "first", status="failed")
def two_outputs_are_refused():
    return flow(("START", words, (step("a"), step("b"))))


@case({}, reply="b(" + "a(" * 30 + "second" + ")" * 31)
def cycle():
    a, again = step("a"), rounds(30)
    return flow(("START", words, a, again, {"again": a, "done": step("b")}))


@case({}, "first", state={"rounds": 3}, reply="first")
def cycle_of_one_node():
    again = rounds(3)
    return flow(("START", words, again), (again, {"again": again, "done": node(words, name="end")}))


@case({}, "first", reply=3)
def join_in_a_cycle():
    def size(node_input: dict):
        return len(node_input)

    start, top, join = node(words), step("top"), JoinNode(name="join")
    return flow(
        (
            "START",
            start,
            top,
            (step("a"), step("b")),
            join,
            size,
            rounds(3),
            {"again": top, "done": node(lambda node_input: node_input, name="end")},
        ),
        (start, step("setup"), join),
    )


@case({}, "first", state={"notes": ["a", "a", "b", "b", "c", "c"]})
def max_concurrency():
    running = []

    def slow(name):
        async def run(ctx: Context):
            running.append(name)
            await asyncio.sleep(0.01)
            note(ctx, running[-1])
            note(ctx, running.pop(0))

        return node(run, name=name)

    return flow(("START", tuple(map(slow, "abc"))), max_concurrency=1)


@case({}, "first", reply="c(['a(first)', 'b(first)'])")
def node_that_waits_for_its_output():
    class Pair(Node):
        wait_for_output: bool = True

        async def run_node_impl(self, *, ctx, node_input):
            note(ctx, node_input)
            if len(ctx.state["notes"]) == 2:
                yield ctx.state["notes"]

    return flow(("START", words, (step("a"), step("b")), Pair(name="pair"), step("c")))


# Function and tool nodes


@case({}, reply="bug second 1 flow@1/read@1")
def parameters_from_state_and_generators():
    def write(node_input: str):
        yield Event(message="Working.")
        yield Event(state={"ticket": {"kind": "bug"}, "temp:said": node_input})

    async def read(ctx: Context, ticket: Ticket, times: int = 1):
        yield Event(message="Read", partial=True)
        yield Event(message=f"{ticket.kind} {ctx.state['temp:said']} {times} {ctx.node_path}")

    return flow(("START", write, read))


@case({}, "first", status="failed")
def parameter_that_nothing_wrote():
    def read(absent: str):
        return absent

    return flow(("START", read))


@dataclass
class Parcel:
    sent: datetime.date
    size: tuple


@case({}, reply="2026 (1, 2) b'\\xff'")
def outputs_that_are_not_json():
    def pack():
        return {"parcel": Parcel(datetime.date(2026, 1, 2), (1, 2)), "raw": b"\xff"}

    def unpack(node_input):
        return f"{node_input['parcel'].sent.year} {node_input['parcel'].size} {node_input['raw']}"

    return flow(("START", pack, unpack))


@case({}, reply="user second")
def first_input_is_the_message():
    def read(node_input):
        return f"{node_input.role} {node_input.parts[0].text}"

    return flow(("START", read))


@case({}, '{"a": 1, "b": 2}', '{"a": 3, "b": 4}', reply={"cart": ["3", "7"]})
def tool_nodes():
    def as_item(node_input: int):
        return {"item": str(node_input)}

    return flow(("START", FunctionTool(add), as_item, FunctionTool(remember)))


@case({}, '{"kind": "bug"}', reply={"kind": "BUG"})
def input_and_output_schemas():
    def shout(node_input: Ticket):
        return {"kind": node_input.kind.upper()}

    return flow(("START", shout), input_schema=Ticket, output_schema=Ticket)


@case({}, "not a ticket", status="failed")
def input_that_breaks_the_schema():
    return flow(("START", step("a")), input_schema=Ticket)


@case({}, "first", status="failed")
def output_that_breaks_the_schema():
    return flow(("START", words), output_schema=Ticket)


@case({}, "first", status="failed", state={"a": ["first"]})
def state_schema():
    class Known(BaseModel):
        a: list

    return flow(("START", words, step("a"), flow(("START", step("b")), name="inner")), state_schema=Known)


@case({}, reply="attempt 3")
def retries():
    def flaky(ctx: Context):
        if ctx.attempt_count < 3:
            raise ConnectionError("not yet")
        return f"attempt {ctx.attempt_count}"

    return flow(("START", flaky), retry_config=RetryConfig(max_attempts=3, initial_delay=0))


async def hang():
    await asyncio.Event().wait()


@case({}, "first", status="failed")
def time_out():
    return flow(("START", node(hang, timeout=0.01)))


@case({}, "first", status="failed")
def time_out_of_a_workflow():
    return flow(("START", flow(("START", hang), name="inner", timeout=0.05)))


# Agents


@case({"a": [{"kind": "bug"}, {"kind": "idea"}], "b": echo}, agents=["a", "b"], reply="c(re: idea)")
def agents_take_input_and_give_output():
    def kind(node_input: Ticket):
        return node_input.kind

    a = agent("a", output_schema=Ticket, output_key="ticket")
    return flow(("START", a, kind, agent("b", "About {ticket}."), step("c")))


@case({"a": [call("remember", item="tea"), "one", "three"], "b": ["two", "four"]}, reply="four")
def agents_with_tools_and_history():
    return flow(("START", agent("a", tools=[remember]), agent("b", include_contents="default")))


@case({"a": echo, "b": echo, "c": ["one", "two"]}, ordered=False, reply="two")
def agents_on_branches():
    def listed(node_input: dict):
        return sorted(node_input.items())

    branches = tuple(agent(name, include_contents="default") for name in "ab")
    return flow(("START", branches, JoinNode(name="join"), listed, agent("c", include_contents="default")))


@case({"a": [transfer("b"), "two"], "b": ["one"]}, reply="c(two)")
def transfer_inside_a_node():
    return flow(("START", agent("a", sub_agents=[agent("b")]), step("c")))


@case({"a": ["one", "two"]}, reply="two")
def chat_agent():
    return flow(("START", agent("a", mode="chat")))


@case({"a": ["a1", "a2"], "b": ["b1", "b2"]}, reply="b2")
def workflow_agent_as_a_node():
    return flow(("START", SequentialAgent(name="line", sub_agents=[agent("a"), agent("b")])))


@case({"a": echo}, state={"notes": ["a", "a"]})
def plugins_reach_nodes():
    class Watcher(BasePlugin):
        async def before_model_callback(self, *, callback_context, llm_request):
            note(callback_context, callback_context.agent_name)

    return App(name="shop", root_agent=flow(("START", words, agent("a"))), plugins=[Watcher("watcher")])


@case({"a": [call("inner", kind="bug"), "one", "two"], "b": echo}, reply="two")
def workflow_as_a_tool():
    inner = flow(("START", agent("b"), step("c")), name="inner", input_schema=Ticket, description="Files it.")
    return agent("a", tools=[inner])


# Nesting, workers and dynamic nodes


@case({"b": echo}, reply="c(re: a(re: a(second)))")
def nested_workflow_in_a_cycle():
    inner = flow(("START", step("a"), agent("b")), name="inner")
    return flow(("START", words, inner, rounds(2), {"again": inner, "done": step("c")}))


@case({}, reply={"left": "flow@1/left@1/deep@1/path@1 left@1", "path": "flow@1/path@1 path@1"})
def one_name_at_several_depths():
    def path(ctx: Context):
        return f"{ctx.node_path} {ctx.branch}"

    left = flow(("START", flow(("START", path), name="deep")), name="left")
    return flow(("START", (left, path), JoinNode(name="join")))


@case({"a": echo}, "x y z", "w", ordered=False, reply=["re: W"])
def parallel_workers():
    @node(parallel_worker=True, max_parallel_workers=2)
    def shout(node_input: str):
        return node_input.upper()

    return flow(("START", split, shout, agent("a", parallel_worker=True)))


@case({"a": echo}, reply="b(re: re: second)")
def dynamic_nodes():
    @node(rerun_on_resume=True)
    async def twice(ctx: Context, node_input: str):
        helper = agent("a")
        await ctx.run_node(helper, await ctx.run_node(helper, node_input), use_as_output=True)

    return flow(("START", twice, step("b")))


@case({"a": echo}, "x y", "z w", ordered=False, reply=["re: z", "re: w"])
def dynamic_fan_out_of_workflows():
    inner = flow(("START", agent("a")), name="inner")

    @node(rerun_on_resume=True)
    async def each(ctx: Context, node_input: list):
        return await asyncio.gather(*(ctx.run_node(inner, one, use_sub_branch=True) for one in node_input))

    return flow(("START", split, each))


# Questions and confirmations


def asking(name, **request):
    def ask(ctx: Context):
        ctx.state[name] = ctx.state.get(name, 0) + 1
        yield RequestInput(message=f"{name}?", **request)

    return node(ask, name=name)


@case({"a": echo}, "first", "yes", "second", "7", reply="b(7)", state={"ask": 2, "b": ["yes", 7]})
def answer_is_the_output():
    return flow(("START", agent("a"), asking("ask"), step("b")))


@case({}, "first", '{"kind": "bug"}', reply="b({'kind': 'bug', 'urgent': False})")
def answer_with_a_schema():
    return flow(("START", asking("ask", response_schema=Ticket), step("b")))


@case({"a": echo}, "first", "shorter", "fine", reply="b(re: shorter)")
def question_in_a_cycle():
    @node(rerun_on_resume=True)
    def review(ctx: Context, node_input: str):
        if (answer := ctx.resume_inputs.get(f"review{ctx.run_id}")) is None:
            return RequestInput(interrupt_id=f"review{ctx.run_id}", message=f"Is {node_input} good?")
        return Event(route=answer, output=node_input if answer == "fine" else answer)

    a = agent("a")
    return flow(("START", a, review, {"fine": step("b"), DEFAULT_ROUTE: a}))


@case({}, "first", "x", "y", reply={"one": "x", "inner": "c(y)", "b": "b(a(first))"})
def other_branches_go_on_while_questions_wait():
    start, join = node(words), JoinNode(name="join")
    inner = flow(("START", asking("two"), step("c")), name="inner")
    return flow(("START", start, (asking("one"), inner), join), (start, step("a"), step("b"), join))


@case({"a": ["one"]}, "first", "x", "y", reply="b(one x y)", state={"b": ["one x y"], "ask": 2})
def question_in_a_dynamic_node():
    a, ask = agent("a"), asking("ask")

    @node(rerun_on_resume=True)
    async def both(ctx: Context):
        return " ".join([await ctx.run_node(a, "go"), await ctx.run_node(ask), await ctx.run_node(ask)])

    return flow(("START", both, step("b")))


@case(
    {}, "first", True, "second", False, state={"a": ["first"]}, reply={"error": "This tool call is rejected."}
)
def node_that_needs_confirming():
    return flow(("START", words, step("a", require_confirmation=True)))


@case({}, "tea", True, "jam", False, state={"cart": ["tea"]})
def tool_node_that_needs_confirming():
    return flow(("START", FunctionTool(remember, require_confirmation=True)))


@case({"a": [call("remember", item="tea"), "one"]}, "first", True, reply="b(one)")
def agent_whose_tool_needs_confirming():
    return flow(("START", agent("a", tools=[FunctionTool(remember, require_confirmation=True)]), step("b")))


@case({}, "x y", "1", "2", reply=[1, 2], state={})
def questions_of_a_parallel_worker():
    @node(parallel_worker=True)
    def ask(node_input: str):
        return RequestInput(message=f"{node_input}?", response_schema=int)

    return flow(("START", split, ask))


@case({}, "first", "yes", reply="yes")
def root_that_adk_runs_as_one_node():
    return flow(("START", asking("ask"), words), timeout=60)


@case({"a": [call("inner", kind="bug"), "one"]}, "first", "yes", reply="one")
def question_in_a_workflow_as_a_tool():
    inner = flow(("START", asking("ask"), step("c")), name="inner", input_schema=Ticket, description="Asks.")
    return agent("a", tools=[inner])
