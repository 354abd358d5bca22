import asyncio
import json
import logging
import os
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from graphtroupe import Agent, ForEach, Loop, Parallel, Sequential, Session, Step, Tool, ask_model, build
from graphtroupe.errors import UsageError
from graphtroupe.testing import ScriptedModel, call
from tests.support import providers
from tests.support.collector import Collector

ASKED = {"messages": [("user", "Private question")]}
CHAT = "chat ScriptedModel"


class Spans:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("host").start_as_current_span

    def named(self, name=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(name)]

    def tree(self, parent=None):
        """Sorted, with no operation in the names. It checks that each span lies within its parent's time."""
        wanted = parent and parent.context.span_id
        children = [span for span in self.named() if (span.parent and span.parent.span_id) == wanted]
        assert all(
            parent.start_time <= each.start_time <= each.end_time <= parent.end_time
            for each in children
            if parent
        )
        names = ("chat" if each.name.startswith("chat") else each.name.split()[-1] for each in children)
        return " ".join(
            sorted(
                f"{name}({self.tree(each)})".replace("()", "")
                for name, each in zip(names, children, strict=True)
            )
        )


@pytest.fixture
def spans(monkeypatch):
    """The global provider can be set only once, so the way to it is replaced."""
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    return spans


def run(how, graph, model):
    if how == "session":
        assert Session(graph, model=model).send("Private question").status == "done"
    elif how == "async session":
        assert asyncio.run(Session(graph, model=model).asend("Private question")).status == "done"
    elif how == "invoke":
        graph.invoke(ASKED, context={"model": model})
    else:
        asyncio.run(graph.ainvoke(ASKED, context={"model": model}))


def look_up(word: str) -> str:
    """Look a word up."""
    with trace.get_tracer_provider().get_tracer("tool").start_as_current_span("database"):
        return "Private result"


def calls_once(made):
    return lambda request: "Private answer" if request.messages[-1].type == "tool" else made


EVERY_WAY = pytest.mark.parametrize("how", ["session", "async session", "invoke", "ainvoke"])


@EVERY_WAY
def test_spans_nest_across_branches_items_and_blocks_used_as_tools(spans, how):
    research = Sequential("research", [Agent("finder", "Find.", tools=[look_up])], description="Researches.")
    both = Parallel("both", [Agent("left", "L.", tools=[research]), Sequential("right", [Agent("r1", "R.")])])
    each = ForEach(
        "each", Sequential("body", [Agent("poet", "On {n}.")]), over="numbers", item="n", concurrency=2
    )
    graph = build(
        Sequential("root", [both, Step("list", lambda: [1, 2], output_key="numbers"), each]), name="shop"
    )
    script = {
        "left": calls_once(call("research", request="x")),
        "finder": calls_once(call("look_up", word="x")),
    }
    with spans.span("request"):
        run(how, graph, ScriptedModel({**script, "r1": ["R"], "poet": ["A", "B"]}))
    assert spans.tree() == (
        "request(shop("
        "both(left(chat chat research(research(finder(chat chat look_up(database))))) right(r1(chat))) "
        "each(body(poet(chat)) body(poet(chat))) list))"
    )
    assert sorted(span.attributes["graphtroupe.item"] for span in spans.named("invoke_agent poet")) == [0, 1]
    assert len({span.context.trace_id for span in spans.named()}) == 1
    assert "Private" not in "".join(span.to_json() for span in spans.named())


@EVERY_WAY
def test_rounds_steps_and_inner_graphs(spans, how):
    def think():
        with spans.span("own"):
            return ask_model("helper", "Help.", "Hi").text

    inner = Step("wrapper", build(Agent("deep", "D."), name="inner"))
    loop = Loop("loop", [Parallel("both", [Agent("a", "A."), Step("think", think)])], max_iterations=2)
    run(
        how,
        build(Sequential("root", [loop, inner])),
        ScriptedModel({"a": ["A", "A"], "helper": ["H", "H"], "deep": ["D"]}),
    )
    one_round = "both(a(chat) think(own(helper(chat))))"
    assert spans.tree() == f"root(loop({one_round} {one_round}) wrapper(inner(deep(chat))))"


def test_a_hand_written_graph_is_traced_with_or_without_a_session(spans):
    model = ScriptedModel({"poet": ["A", "B"]})
    builder = StateGraph(MessagesState).add_node(
        "n", lambda _: {"messages": [ask_model("poet", "P.", "Hi", model=model)]}
    )
    graph = builder.add_edge(START, "n").compile(name="mine")
    graph.invoke(ASKED)
    Session(graph, model=model).send("Go")
    assert spans.tree() == "mine(poet(chat)) poet(chat)"


def test_a_stream_does_not_put_its_reader_under_its_span(spans):
    graph = build(Sequential("root", [Agent("a", "A."), Agent("b", "B.")]))
    for update in graph.stream(ASKED, context={"model": ScriptedModel({"a": ["A"]})}):
        if "a" in update:
            with spans.span("reader"):
                break
    assert spans.tree() == "reader root(a(chat))"


def test_a_retried_call_is_one_span_with_its_tokens_and_cost(spans, monkeypatch):
    monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 0)
    with providers.FakeProvider({"poet": [providers.server_error(), "A poem."]}) as server:
        server.use(monkeypatch, "gemini")
        result = Session(build(Agent("poet", "Write.")), "t", model="gemini:gemini-2.5-flash").send("Go")
    [chat] = spans.named("chat gemini-2.5-flash")
    assert (chat.kind, chat.status.is_ok) == (trace.SpanKind.CLIENT, True)
    assert [event.name for event in chat.events] == ["graphtroupe.failed_attempt"]
    assert (
        dict(chat.attributes).items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "gcp.gemini",
            "gen_ai.request.model": "gemini-2.5-flash",
            "gen_ai.conversation.id": "t",
            "gen_ai.usage.input_tokens": result.usage["input_tokens"],
            "gen_ai.usage.output_tokens": result.usage["output_tokens"],
            "graphtroupe.cost": result.cost,
        }.items()
    )


def test_a_failure_marks_the_spans_that_it_ends_and_quotes_nothing(spans):
    def broken(word: str) -> str:
        """Break."""
        raise ValueError("Private reason")

    both = Parallel(
        "both", [Agent("a", "A.", tools=[broken]), Step("spare", lambda: broken("x"))], optional=["spare"]
    )
    graph = build(Sequential("root", [both, Step("last", lambda: broken("x"))]))
    model = ScriptedModel({"a": [[call("broken", word="x"), call("absent")], "A"]})
    assert Session(graph, model=model).send("Go").status == "failed"
    assert {
        span.name.split()[1]: span.attributes["error.type"] for span in spans.named() if not span.status.is_ok
    } == {
        "broken": "tool_error",
        "absent": "invalid_call",
        "spare": "StepError",
        "last": "StepError",
        "root": "StepError",
    }
    assert "Private" not in "".join(span.to_json() for span in spans.named())


def test_a_pause_is_no_error_and_a_resume_nests_again(spans):
    inner = Agent("inner", "I.", description="Helps.", tools=[Tool(look_up, approval=True)])
    graph = build(Agent("outer", "O.", tools=[inner]), name="shop", checkpointer=InMemorySaver())
    script = {"outer": calls_once(call("inner", request="x")), "inner": calls_once(call("look_up", word="x"))}
    session = Session(graph, "t", model=ScriptedModel(script))
    session.send("Go")
    assert spans.tree() == "shop(outer(chat inner(inner(chat look_up))))"
    assert all(span.status.is_ok for span in spans.named())
    assert {span.attributes.get("graphtroupe.status") for span in spans.named() if span.name != CHAT} == {
        "paused"
    }
    spans.exporter.clear()
    session.resume(approve=True)
    assert spans.tree() == "shop(outer(chat inner(inner(chat look_up(database)))))"
    assert spans.named("invoke_workflow")[0].attributes["graphtroupe.resumed"]


def test_content_is_there_when_asked_for_but_no_key(spans, monkeypatch):
    key = "sk-0123456789abcdef0123"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    run(
        "invoke",
        build(Agent("a", "Be kind.", tools=[look_up])),
        ScriptedModel({"a": calls_once(call("look_up", word=key))}),
    )
    last, [used] = spans.named("chat")[-1].attributes, spans.named("execute_tool")
    assert "Be kind." in last["gen_ai.system_instructions"]
    assert [m["role"] for m in json.loads(last["gen_ai.input.messages"])] == ["user", "assistant", "tool"]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": "Private answer"}
    ]
    assert json.loads(used.attributes["gen_ai.tool.call.arguments"]) == {"word": "[secret]"}
    assert used.attributes["gen_ai.tool.call.result"] == "Private result"
    assert key not in "".join(span.to_json() for span in spans.named())


def test_the_standard_variables_turn_on_export_from_a_dot_env(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", os.environ.copy())  # The variables of `.env` are put there.
    with Collector() as collector:
        (tmp_path / ".env").write_text("\n".join(f"{name}={value}" for name, value in collector.env.items()))
        run("session", build(Agent("poet", "Write.")), ScriptedModel({"poet": ["A poem."]}))
        agent, root = "invoke_agent poet", "invoke_workflow poet"
        assert collector.parents(3) == [(CHAT, agent), (agent, root), (root, None)]


def test_a_missing_extra_is_named_once_and_the_turn_goes_on(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with caplog.at_level(logging.WARNING, "graphtroupe"):
        for how in ("session", "invoke"):
            run(how, build(Agent("poet", "Write.")), ScriptedModel({"poet": ["A poem."]}))
    assert caplog.text.count('pip install "graphtroupe[otel]"') == 1


class Handler(BaseCallbackHandler):
    def __init__(self):
        self.tools, self.ends, self.models, self.parents = {}, [], [], {}

    def on_tool_start(self, serialized, input_str, *, run_id, tags, inputs, **_):
        self.tools[run_id] = (serialized["name"], inputs, "shop" in tags)

    def on_tool_end(self, output, *, run_id, **_):
        self.ends.append((self.tools[run_id][0], getattr(output, "content", output)))

    def on_tool_error(self, error, *, run_id, **_):
        self.ends.append((self.tools[run_id][0], repr(error)))

    def on_chat_model_start(self, serialized, messages, *, metadata, **_):
        self.models.append(metadata["plan"])

    def on_chain_start(self, serialized, inputs, *, parent_run_id, name, **_):
        self.parents[name] = parent_run_id


@pytest.mark.parametrize("how", ["session", "ainvoke"])
def test_each_kind_of_tool_fires_the_callbacks_once(how):
    def plain(n: int) -> int:
        """Plain."""
        return RunnableLambda(lambda x: x + 1, name="within").invoke(n)

    async def awaited(n: int) -> int:
        """Awaited."""
        raise ValueError("No")

    @tool
    def theirs(n: int) -> str:
        """LangChain's."""
        return "Theirs"

    graph, handler = build(Agent("a", "A.", tools=[plain, awaited, theirs])), Handler()
    model = ScriptedModel({"a": [[call("plain", n=1), call("awaited", n=1), call("theirs", n=1)], "A"]})
    config = {"callbacks": [handler], "tags": ["shop"], "metadata": {"plan": "pro", "turn": 9}}
    if how == "session":
        session = Session(graph, model=model, config=config)
        assert session.send("Go").reply == session.result().reply == "A"
    else:
        asyncio.run(graph.ainvoke(ASKED, config, context={"model": model}))
    assert sorted(handler.tools.values()) == [
        (name, {"n": 1}, True) for name in ("awaited", "plain", "theirs")
    ]
    assert sorted(handler.ends) == [("awaited", "ValueError('No')"), ("plain", 2), ("theirs", "Theirs")]
    assert handler.tools[handler.parents["within"]][0] == "plain"
    assert handler.models == ["pro", "pro"]


@pytest.mark.parametrize(
    "config", [{"configurable": {"thread_id": "t"}}, {"callbacks": Handler()}, {"tags": "shop"}, [Handler()]]
)
def test_a_config_that_a_session_cannot_use_is_refused(config):
    with pytest.raises(UsageError, match=r'config=\{"callbacks": \[handler\]'):
        Session(build(Agent("a", "A.")), config=config)


def test_a_fork_keeps_the_callbacks():
    graph = build(Sequential("both", [Agent("a", "A.", output_key="draft"), Agent("b", "{draft}")]))
    handler, model = Handler(), ScriptedModel({"a": ["A"], "b": ["B", "B"]})
    session = Session(graph, model=model, config={"callbacks": [handler], "metadata": {"plan": "pro"}})
    session.send("Go")
    session.fork({"draft": "Mine"}).resume()
    assert handler.models == ["pro"] * 3
