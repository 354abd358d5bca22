"""One small ADK project for each feature of its agents."""

import json
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.models import LlmResponse
from google.adk.planners import BuiltInPlanner, PlanReActPlanner
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, FunctionTool, ToolContext, exit_loop, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from graphtroupe.testing import call
from tests.adk.differential import Case

CASES = {}


def case(script, *turns, ordered=True, **expect):
    def add(project, cases=CASES):
        cases[project.__name__] = Case(project, script, turns or Case.turns, ordered, expect)
        return project

    return add


def agent(name, instruction="Help.", **options):
    return LlmAgent(name=name, model="gemini-2.5-flash", instruction=instruction, **options)


def text(words):
    return types.Content(role="model", parts=[types.Part(text=words)])


def transfer(name):
    return call("transfer_to_agent", agent_name=name)


def note(context, what):
    context.state["notes"] = [*context.state.get("notes", []), what]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def remember(item: str, tool_context: ToolContext) -> dict:
    """Put an item in the cart."""
    tool_context.state["cart"] = [*tool_context.state.get("cart", []), item]
    return {"cart": tool_context.state["cart"]}


class Ticket(BaseModel):
    kind: str
    urgent: bool = False


# Instructions, schemas and settings


@case({"a": ["one", "two"]}, reply="two", state={"last": "two"})
def templates():
    def seed(callback_context):
        callback_context.state["temp:mood"] = {"calm": True}

    instruction = 'Last: {last?}. Mood: {temp:mood}. Keep {"json": 1} and {not a key}.'
    return agent("a", instruction, description="Answers.", output_key="last", before_agent_callback=seed)


@case({}, status="failed")
def template_with_a_missing_key():
    return agent("a", "Use {absent}.")


@case({"a": ["one", "two"]}, reply="two")
def instruction_from_a_function():
    async def instruction(context):
        return f"{{left alone}} {context.agent_name} said {context.state.get('last')} to {context.user_id}"

    return agent("a", instruction, output_key="last")


@case({"a": [transfer("b")], "b": ["one", "two"]}, reply="two")
def global_and_static_instructions():
    b = agent("b", "Last: {last?}", static_instruction="Never changes.", output_key="last")
    return agent("a", global_instruction="Be brief.", sub_agents=[b])


@case({"a": ["one", "two"]}, reply="two")
def no_contents():
    return agent("a", include_contents="none")


@case(
    {"a": [{"kind": "bug"}, {"kind": "idea", "urgent": True}], "b": ["one", "two"]},
    state={"ticket": {"kind": "idea", "urgent": True}},
)
def output_schema():
    first = agent("a", output_schema=Ticket, output_key="ticket")
    return SequentialAgent(name="root", sub_agents=[first, agent("b", "Handle {ticket}.")])


@case(
    {"a": [call("add", a=1, b=2), call("set_model_response", kind="sum"), {"kind": "plain"}]},
    state={"ticket": {"kind": "plain", "urgent": False}},
)
def output_schema_with_tools():
    return agent("a", tools=[add], output_schema=Ticket, output_key="ticket")


@case({"a": ["one", "two"]}, reply="two")
def generation_settings():
    return agent(
        "a", generate_content_config=types.GenerateContentConfig(temperature=0.2, max_output_tokens=99)
    )


_PLANNED = AIMessage("/*PLANNING*/ Add.", tool_calls=[{"name": "add", "args": {"a": 1, "b": 2}, "id": "1"}])


@case(
    {"a": [_PLANNED, "/*REASONING*/ Done./*FINAL_ANSWER*/three", "/*FINAL_ANSWER*/bye"], "b": ["one", "two"]},
    state={"sum": "bye"},
)
def planners():
    first = agent("a", planner=PlanReActPlanner(), tools=[add], output_key="sum")
    thinking = BuiltInPlanner(thinking_config=types.ThinkingConfig(thinking_budget=1024))
    return SequentialAgent(name="root", sub_agents=[first, agent("b", "Check {sum}.", planner=thinking)])


# Transfers


@case({"a": [transfer("b")], "b": ["one", "two"]}, agents=["b"])
def specialist_keeps_the_conversation():
    return agent("a", sub_agents=[agent("b", description="Billing."), agent("c", description="Care.")])


@case({"a": [transfer("b"), "three"], "b": [transfer("c")], "c": ["one", transfer("a")]}, agents=["c", "a"])
def transfer_to_a_peer_and_back():
    return agent("a", sub_agents=[agent("b"), agent("c")])


@case({"a": [transfer("b"), "two"], "b": ["one"]}, agents=["a"])
def transfer_disallowed():
    closed = agent("b", disallow_transfer_to_parent=True, disallow_transfer_to_peers=True)
    return agent("a", sub_agents=[closed, agent("c")])


@case({"a": [transfer("line"), "three"], "b": ["one"], "c": ["two"]}, agents=["a"])
def transfer_to_a_workflow_agent():
    return agent("a", sub_agents=[SequentialAgent(name="line", sub_agents=[agent("b"), agent("c")])])


@case({"a": [transfer("b")], "b": ["one"], "c": ["two"]}, "first", agents=["a", "b", "c"])
def transfer_inside_a_sequence():
    return SequentialAgent(name="root", sub_agents=[agent("a", sub_agents=[agent("b")]), agent("c")])


@case({"a": [call("hand_over")], "b": ["one", "two"]}, agents=["b"])
def transfer_by_a_tool():
    def hand_over(tool_context: ToolContext) -> str:
        """Hand over."""
        tool_context.actions.transfer_to_agent = "b"
        return "handed over"

    return agent("a", tools=[hand_over], sub_agents=[agent("b")])


# Callbacks

_ROUND = ["before_agent", "before_model", "after_model", "before_tool", "after_tool"]
_ROUND += ["before_model", "after_model", "after_agent"]


@case({"a": [call("add", a=1, b=2), "one", call("add", a=3, b=4), "two"]}, state={"notes": _ROUND * 2})
def six_callbacks():
    def noting(name):
        return lambda callback_context=None, tool_context=None, **_: note(
            callback_context or tool_context, name
        )

    return agent("a", tools=[add], **{f"{name}_callback": noting(name) for name in set(_ROUND)})


@case({"b": ["one", "two"]}, agents=["b"], reply="signed")
def agent_callbacks_answer():
    a = agent("a", output_key="a", before_agent_callback=lambda callback_context: text("closed"))
    b = agent("b", output_key="b", after_agent_callback=lambda callback_context: text("signed"))
    return SequentialAgent(name="root", sub_agents=[a, b])


@case({"a": ["two"]}, state={"last": "TWO"})
def model_callbacks_answer():
    async def before(callback_context, llm_request):
        llm_request.append_instructions(["Added by a callback."])
        return (
            LlmResponse(content=text("blocked"))
            if llm_request.contents[-1].parts[0].text == "first"
            else None
        )

    def after(callback_context, llm_response):
        return LlmResponse(content=text(llm_response.content.parts[0].text.upper()))

    return agent("a", output_key="last", before_model_callback=[before], after_model_callback=after)


@case(
    {"a": [call("add", a=0, b=2), "one", call("add", a=3, b=4), "two"]},
    calls=[["a", "add", {"a": 3, "b": 4}, {"wrapped": 7}]],
)
def tool_callbacks_answer():
    def before(tool, args, tool_context):
        return {"refused": tool.name} if args["a"] == 0 else None

    def after(tool, args, tool_context, tool_response):
        return {"wrapped": tool_response}

    return agent("a", tools=[add], before_tool_callback=before, after_tool_callback=after)


@case({"a": ["one", "two"]}, state={"notes": ["in", "out", "in"]}, reply="closed")
def callbacks_of_a_workflow_agent():
    def before(callback_context):
        note(callback_context, "in")
        return text("closed") if "out" in callback_context.state["notes"] else None

    return LoopAgent(
        name="root",
        sub_agents=[agent("a")],
        max_iterations=2,
        before_agent_callback=before,
        after_agent_callback=lambda callback_context: note(callback_context, "out"),
    )


def broken() -> str:
    """Always fails."""
    raise ValueError("out of stock")


@case({"a": [call("broken"), "one", "two"]}, reply="two")
def tool_error_callback():
    return agent("a", tools=[broken], on_tool_error_callback=lambda error, **_: {"problem": str(error)})


@case({"a": [call("broken")]}, "first", status="failed")
def tool_that_raises():
    return agent("a", tools=[broken])


# Workflow agents


@case({"a": [call("add", a=1, b=2), "one", "three"], "b": ["two", "four"]}, state={"draft": "three"})
def sequence():
    first = agent("a", tools=[add], output_key="draft")
    return SequentialAgent(name="root", sub_agents=[first, agent("b", "Edit {draft}.")])


@case(
    {"a": ["a1", "a2"], "b": ["b1", "b2"], "c": ["c1", "c2"], "d": ["d1", "d2"]},
    ordered=False,
    state={"a": "a2", "c": "c2"},
)
def parallel():
    line = SequentialAgent(name="line", sub_agents=[agent("b"), agent("c", output_key="c")])
    both = ParallelAgent(name="both", sub_agents=[agent("a", output_key="a"), line])
    return SequentialAgent(name="root", sub_agents=[both, agent("d", "Merge {a} and {c}.")])


@case({"a": ["1", "2", "3", "4"]}, agents=["a", "a"])
def loop_to_its_cap():
    return LoopAgent(name="root", max_iterations=2, sub_agents=[agent("a", "Was: {n?}", output_key="n")])


@case(
    {"a": ["again", call("exit_loop"), call("exit_loop")], "b": ["b1"], "c": ["c1", "c2"]}, agents=["a", "c"]
)
def loop_exit():
    loop = LoopAgent(name="loop", sub_agents=[agent("a", tools=[exit_loop]), agent("b")])
    return SequentialAgent(name="root", sub_agents=[loop, agent("c")])


@case({"a": [call("enough"), "one", call("enough"), "two"]}, agents=["a", "a"])
def escalation_ends_nested_loops():
    def enough(tool_context: ToolContext) -> str:
        """Stop."""
        tool_context.actions.escalate = True
        return "stopping"

    inner = LoopAgent(name="inner", max_iterations=3, sub_agents=[agent("a", tools=[enough]), agent("b")])
    return LoopAgent(name="outer", max_iterations=3, sub_agents=[inner, agent("c")])


# Tools


@case(
    {"a": [call("remember", item="tea"), "one", call("remember", item="jam"), "two"]},
    state={"cart": ["tea", "jam"]},
)
def tool_state():
    return agent("a", "Cart: {cart?}", tools=[remember])


@case(
    {"a": [["Both.", call("add", a=1, b=2), call("slow", n=5)], "one", call("add", a=1), "two"]}, reply="two"
)
def several_calls_and_a_missing_argument():
    async def slow(n: int) -> list:
        """Count."""
        return list(range(n))

    return agent("a", tools=[add, slow])


@case(
    {"a": [call("count"), "a1", call("count"), "a2"], "b": ["b1", "b2"]},
    state={"n": 2, "user:n": 2, "app:n": 2},
)
def state_prefixes():
    def count(tool_context: ToolContext) -> dict:
        """Count."""
        keys = ("n", "user:n", "app:n", "temp:n")
        tool_context.state.update({key: tool_context.state.get(key, 0) + 1 for key in keys})
        return {key: tool_context.state[key] for key in keys}

    reader = agent("b", "{n} {user:n} {app:n} {temp:n}")
    return SequentialAgent(name="root", sub_agents=[agent("a", "{temp:n?}", tools=[count]), reader])


@case(
    {"a": [call("save", words="v0"), "one", call("save", words="v1"), call("load"), "two"]},
    files={"note.txt": b"v1"},
)
def artifacts():
    async def save(words: str, tool_context: ToolContext) -> int:
        """Save."""
        part = types.Part.from_bytes(data=words.encode(), mime_type="text/plain")
        return await tool_context.save_artifact("note.txt", part)

    async def load(tool_context: ToolContext) -> list:
        """Load."""
        parts = [await tool_context.load_artifact("note.txt", version) for version in (0, None)]
        return [*await tool_context.list_artifacts(), *(part.inline_data.data.decode() for part in parts)]

    return agent("a", tools=[save, load])


@case({"a": [call("quiet"), "two"]}, reply="two")
def skip_summarization():
    def quiet(tool_context: ToolContext) -> dict:
        """Answer directly."""
        tool_context.actions.skip_summarization = True
        return {"done": True}

    return agent("a", tools=[quiet])


@case(
    {"a": [call("remember", item="tea"), "one", call("remember", item="jam"), "two"]},
    *("first", True, "second", False),
    state={"cart": ["tea"]},
)
def confirmation():
    return agent("a", tools=[FunctionTool(remember, require_confirmation=True)])


@case({"a": [call("pay", amount=5), call("pay", amount=500), "one"]}, "first", True, state={"paid": 500})
def confirmation_asked_by_the_tool():
    def pay(amount: int, tool_context: ToolContext) -> str:
        """Pay."""
        if amount > 100 and not tool_context.tool_confirmation:
            tool_context.request_confirmation(hint="That is a lot.")
            tool_context.actions.skip_summarization = True
            return "waiting"
        tool_context.state["paid"] = amount
        return "paid"

    return agent("a", tools=[pay])


@case(
    {
        "a": [call("b", request="tea"), "one", call("b", request="jam"), "two"],
        "b": [call("remember", item="tea"), "b1", call("remember", item="jam"), "b2"],
    },
    state={"cart": ["tea", "jam"], "b": "b2"},
)
def agent_tool():
    return agent("a", tools=[AgentTool(agent("b", "Cart: {cart?}", tools=[remember], output_key="b"))])


@case({"a": [call("b", kind="bug"), "one", "two"], "b": [{"kind": "fixed"}]}, reply="two")
def agent_tool_with_schemas():
    return agent("a", tools=[AgentTool(agent("b", input_schema=Ticket, output_schema=Ticket))])


@case(
    {
        "a": [call("b", kind="bug"), "one", call("b", urgent=True), "two"],
        "b": [call("remember", item="tea"), "b1"],
    },
    "first",
    True,
    "second",
    state={"cart": ["tea"], "b": "b1"},
)
def single_turn_sub_agent():
    tools = [FunctionTool(remember, require_confirmation=True)]
    b = agent("b", mode="single_turn", input_schema=Ticket, tools=tools, output_key="b")
    return agent("a", sub_agents=[b])


@case({"a": [call("line", request="go"), "one", "two"], "b": ["b1"], "c": ["c1"]}, state={"b": "b1"})
def workflow_agent_as_a_tool():
    line = SequentialAgent(name="line", sub_agents=[agent("b", output_key="b"), agent("c", "Use {b}.")])
    return agent("a", tools=[AgentTool(line)])


@case({"a": ["one", "two"]}, reply="two")
def search():
    return agent("a", tools=[google_search])


@case({"a": [call("remember", item="tea"), "one", call("add", a=1, b=1), "two"]}, reply="two")
def toolset_that_follows_the_state():
    class Shop(BaseToolset):
        async def get_tools(self, readonly_context=None):
            stocked = readonly_context and readonly_context.state.get("cart")
            return [FunctionTool(remember), *([FunctionTool(add)] if stocked else [])]

    return agent("a", tools=[Shop()])


class _Pets(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path}).encode())

    def log_message(self, *_):
        pass


@cache
def _pet_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Pets)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


@case({"a": ["one", call("get_pet", id=7), "two"]}, calls=[["a", "get_pet", {"id": 7}, {"path": "/pets/7"}]])
def openapi_toolset():
    from google.adk.tools.openapi_tool import OpenAPIToolset

    parameter = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
    get = {
        "operationId": "getPet",
        "parameters": [parameter],
        "responses": {"200": {"description": "A pet."}},
    }
    spec = {
        "openapi": "3.0.0",
        "info": {"title": "Pets", "version": "1"},
        "servers": [{"url": _pet_server()}],
        "paths": {"/pets/{id}": {"get": get}},
    }
    return agent("a", tools=[OpenAPIToolset(spec_dict=spec, allow_private_network_access=True)])


@case({"a": [call("add", a=1, b=2), "one", call("add", a=3, b=4), "two"]}, reply="two")
def mcp_toolset():
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    program = Path(__file__).parents[1] / "support" / "mcp_server.py"
    server = StdioServerParameters(command=sys.executable, args=[str(program)])
    connection = StdioConnectionParams(server_params=server, timeout=60)
    return agent(
        "a", tools=[McpToolset(connection_params=connection, tool_filter=["add"], errlog=sys.__stderr__)]
    )


# Plugins and custom agents


@case({"a": [call("add", a=1, b=2), "one", "three"], "b": ["two", "four"]}, reply="FOUR")
def plugin():
    class Watcher(BasePlugin):
        async def on_user_message_callback(self, *, invocation_context, user_message):
            return types.Content(
                role="user", parts=[types.Part(text=f"{user_message.parts[0].text}, please")]
            )

        async def before_agent_callback(self, *, agent, callback_context):
            note(callback_context, f"before {agent.name}")

        async def after_agent_callback(self, *, agent, callback_context):
            note(callback_context, f"after {agent.name}")

        async def before_model_callback(self, *, callback_context, llm_request):
            llm_request.append_instructions(["From the plugin."])

        async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
            return {"checked": result}

        async def on_event_callback(self, *, invocation_context, event):
            if event.author == "b" and event.content:
                return event.model_copy(update={"content": text(event.content.parts[0].text.upper())})
            return None

    root = SequentialAgent(name="root", sub_agents=[agent("a", tools=[add]), agent("b")])
    return App(name="shop", root_agent=root, plugins=[Watcher("watcher")])


@case({"a": ["one"]}, reply="closed after 1", agents=[])
def plugin_around_the_run():
    class Gate(BasePlugin):
        runs = 0

        async def before_run_callback(self, *, invocation_context):
            return text(f"closed after {self.runs}") if self.runs else None

        async def after_run_callback(self, *, invocation_context):
            self.runs += 1

    return App(name="shop", root_agent=agent("a"), plugins=[Gate("gate")])


@case({"a": ["bad", "good"], "b": ["mended"]}, agents=["a"], state={"verdict": "good", "runs": 2})
def custom_agent():
    class Reviser(BaseAgent):
        async def _run_async_impl(self, ctx):
            judge, mender = self.sub_agents
            async for event in judge.run_async(ctx):
                yield event
            if ctx.session.state["verdict"] == "bad":
                async for event in mender.run_async(ctx):
                    yield event
            runs = ctx.session.state.get("runs", 0) + 1
            yield Event(author=self.name, actions=EventActions(state_delta={"runs": runs}))

    return Reviser(
        name="root", sub_agents=[agent("a", output_key="verdict"), agent("b", "It was {verdict}.")]
    )


@case({"a": ["bad", "good", "good"]}, agents=["a"], reply="checked")
def custom_agent_ends_a_loop():
    class Checker(BaseAgent):
        async def _run_async_impl(self, ctx):
            good = ctx.session.state["verdict"] == "good"
            yield Event(author=self.name, content=text("checked"), actions=EventActions(escalate=good))

    return LoopAgent(name="root", sub_agents=[agent("a", output_key="verdict"), Checker(name="checker")])


@case({"a": ["one", "two"]}, state={"draft": 2, "stored": 1, "filed": True, "copy": True})
def reading_the_stored_session():
    async def look(callback_context, llm_request):
        context, state = callback_context._invocation_context, callback_context.state
        state["draft"] = state.get("draft", 0) + 1
        service, own = context.session_service, context.session
        stored = await service.get_session(app_name=own.app_name, user_id=own.user_id, session_id=own.id)
        state["stored"] = stored.state.get("draft")
        await service.append_event(stored, Event(author="a", state={"filed": True}))
        state["copy"] = stored.state["filed"]

    return agent("a", before_model_callback=look)


# Sub-agents that are given a task


def desk(*, tools=(), **options):
    """Its clerk files tickets, and both note their callbacks."""
    callbacks = {
        "before_agent_callback": lambda callback_context: note(callback_context, callback_context.agent_name),
        "after_agent_callback": lambda callback_context: note(callback_context, "after"),
    }
    options = {"output_schema": Ticket, "output_key": "ticket", "tools": list(tools)} | callbacks | options
    clerk = agent("clerk", mode="task", **options)
    # ADK needs the `FunctionTool` to run it before the tasks, and `rerun_on_resume` after a transfer.
    own = {"tools": [FunctionTool(add)], "rerun_on_resume": True, **callbacks}
    return agent("desk", "Last: {ticket?}", sub_agents=[clerk, agent("porter", mode="task")], **own)


FILE, FINISH = call("clerk", request="File it."), call("finish_task", kind="bug")


@case(
    {"desk": [FILE, "Filed.", "Bye."], "clerk": ["Which kind?", call("finish_task", kind=[]), FINISH]},
    *("It broke.", "A bug.", "Thanks."),
    agents=["desk"],
)
def task_over_two_turns():
    return desk()


@case(
    {
        "desk": [[call("add", a=1, b=2), FILE, call("porter", request="Carry it.")], FILE, "Filed."],
        "clerk": [FINISH, FINISH],
        "porter": ["Where to?", call("finish_task", result="Carried.")],
    },
    agents=["porter", "desk", "clerk", "desk"],
)
def tasks_beside_a_tool_call():
    return desk()


@case(
    {"desk": [FILE, "Filed."], "clerk": [call("remember", item="tea"), FINISH]}, "Go.", True, reply="Filed."
)
def task_with_a_confirmation():
    tools = [FunctionTool(remember, require_confirmation=True)]
    return desk(tools=tools, before_agent_callback=None, after_agent_callback=None)


@case(
    {
        "root": [transfer("desk")],
        "desk": [call("clerk", kind="bug"), "Filed.", "Bye."],
        "clerk": ["Sure?", call("finish_task", result=[{"kind": "bug"}])],
    },
    *("It broke.", "Yes.", "Thanks."),
    agents=["desk"],
)
def task_after_a_transfer():
    return agent("root", sub_agents=[desk(input_schema=Ticket, output_schema=list[Ticket])])
