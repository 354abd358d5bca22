import asyncio
import json
import subprocess
import sys
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from graphtroupe import Agent, ForEach, Parallel, Sequential, Session, Step, Tool, build, events
from graphtroupe.common.money import dollars
from graphtroupe.errors import LimitError, UsageError
from graphtroupe.models.base import Model
from graphtroupe.testing import ScriptedModel, recording, replaying
from tests.support.providers import ALL_PROVIDERS, FakeProvider, server_error

ASKED = {"messages": [("user", "Go")]}


def reply(text="Done.", *, given=1000, written=0, cached=0, reasoning=0, model=None, calls=()):
    usage = {"input_tokens": given, "output_tokens": written, "total_tokens": given + written}
    usage |= {"input_token_details": {"cache_read": cached}, "output_token_details": {"reasoning": reasoning}}
    metadata = {"model_name": model} if model else {}
    return AIMessage(text, tool_calls=list(calls), usage_metadata=usage, response_metadata=metadata)


def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


def desk(**options):
    clerk = Agent("clerk", "Refund.", tools=[Tool(refund, approval=True)])
    return build(Sequential("desk", [clerk, Agent("closer", "Say goodbye.")]), **options)


def desk_model():
    asks = reply("", calls=[{"name": "refund", "args": {"order": 1}, "id": "c1"}])
    return ScriptedModel({"clerk": [asks, reply()], "closer": [reply()]})


@pytest.fixture
def ten_cents_a_call(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_PRICES", "ScriptedModel=100/0")


def test_cached_and_reasoning_tokens_are_priced_as_parts_of_the_whole():
    answer = reply(given=100_000, cached=40_000, written=10_000, reasoning=4000, model="gpt-4o-2024-08-06")
    session = Session(build(Agent("poet", "Write.")), model=ScriptedModel({"poet": [answer]}))
    result = session.send("Go")
    assert result.cost == pytest.approx((60_000 * 2.5 + 40_000 * 1.25 + 10_000 * 10) / 1e6)
    assert result.usage == {"model_calls": 1, "input_tokens": 100_000, "output_tokens": 10_000}
    assert session.result().cost == result.to_json()["cost"] == result.cost


@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_each_provider_is_priced_by_the_table(provider, monkeypatch):
    model, prices = {
        "gemini": ("gemini:gemini-2.5-flash", (0.3, 2.5)),
        "vertex": ("gemini:gemini-2.5-flash", (0.3, 2.5)),
        "anthropic": ("anthropic:claude-sonnet-4-5", (3, 15)),
    }.get(provider, ("openai:gpt-4o", (2.5, 10)))
    with FakeProvider({"poet": ["A poem."]}) as server:
        server.use(monkeypatch, provider)
        result = Session(build(Agent("poet", "Write.")), model=model).send("Go")
    usage = result.usage
    assert result.cost == pytest.approx(
        (usage["input_tokens"] * prices[0] + usage["output_tokens"] * prices[1]) / 1e6
    )
    assert result.cost > 0


@pytest.mark.parametrize(
    "second", [reply(model="house-model"), reply(model="deepseek-r1:8b"), reply(given=0, model="gpt-4o")]
)
def test_one_unknown_cost_makes_the_turn_unknown(second):
    model = ScriptedModel({"a": [reply(model="gpt-4o")], "b": [second]})
    session = Session(build(Sequential("both", [Agent("a", "A."), Agent("b", "B.")])), model=model)
    assert session.send("Go").cost is None
    assert session.result().cost is None
    costs = json.loads(session.export("json"))["turns"][0]["costs"]
    assert {name: agent["cost"] for name, agent in costs["agents"].items()} == {"a": 0.0025, "b": None}
    assert "| unknown |" in session.export("markdown")


def test_the_embedded_model_is_free_even_under_a_cap():
    class Embedded(Model):
        def attempt(self, request, on_text):
            return reply()

    session = Session(
        build(Agent("poet", "Write.")), model=Embedded(None, "local:a/b"), context={"max_cost": 0.01}
    )
    assert session.send("Go").cost == 0


def test_a_stated_price_comes_before_the_table(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_PRICES", "other:8b = 0/0; GPT-4o=$1/$2/$.5,")
    answer = reply(given=3_000_000, cached=2_000_000, written=1_000_000, model="gpt-4o")
    assert (
        Session(build(Agent("poet", "Write.")), model=ScriptedModel({"poet": [answer]})).send("Go").cost == 4
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [("PRICES", text) for text in ("qwen", "qwen=1", "=1/2", "qwen=-1/2", "qwen=0,2/0,6", "qwen=nan/1")]
    + [("MAX_COST", text) for text in ("0", "-1", "inf", "nan", "ten")],
)
def test_a_wrong_amount_is_refused_by_name(name, value, monkeypatch):
    monkeypatch.setenv(f"GRAPHTROUPE_{name}", value)
    with pytest.raises(UsageError, match=f"GRAPHTROUPE_{name} in the environment is wrong"):
        Session(desk())


def test_the_cost_covers_the_runs_before_a_resume_at_the_prices_of_their_day(ten_cents_a_call, monkeypatch):
    model = desk_model()
    assert Session(desk(), "t", model=model).send("Go", id="m").cost == 0.1
    monkeypatch.setenv("GRAPHTROUPE_PRICES", "ScriptedModel=200/0")
    session = Session(desk(), "t", model=model)
    assert session.resume(approve=True).cost == 0.5
    assert session.send("Go", id="m").cost == 0.5


def test_a_fork_counts_the_calls_that_it_keeps_against_the_cap(ten_cents_a_call):
    graph = build(
        Sequential("all", [Agent("a", "A.", output_key="draft"), Agent("b", "{draft}"), Agent("c", "C.")])
    )
    model = ScriptedModel(dict.fromkeys("abc", lambda request: reply()))
    Session(graph, "t", model=model).send("Go")
    result = Session(graph, "t", model=model, context={"max_cost": 0.2}).fork({"draft": "Mine"}).resume()
    assert (result.status, result.cost, result.usage["model_calls"]) == ("failed", 0.2, 2)


def test_a_replay_gives_the_recorded_calls_their_price(tmp_path, monkeypatch):
    graph = build(Agent("poet", "Write."))
    with recording(tmp_path / "r.json"):
        first = Session(graph, model=ScriptedModel({"poet": [reply(model="gpt-4o")]})).send("Go")
    with replaying(tmp_path / "r.json"):
        assert Session(graph).send("Go").cost == first.cost == 0.0025


def test_the_cap_holds_across_a_resume_until_it_is_raised(ten_cents_a_call, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_COST", "$0.15")
    model = desk_model()
    Session(desk(), "t", model=model).send("Go")
    for answer in ({"approve": True}, {}):
        result = Session(desk(), "t", model=model).resume(**answer)
        assert (result.status, result.cost) == ("failed", 0.2)
        assert 'cap of $0.15, having cost $0.20, before "closer"' in result.error
    result = Session(desk(), "t", model=model, context={"max_cost": 1}).resume()
    assert (result.status, result.cost) == ("done", 0.3)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_cap_holds_across_a_resume_under_plain_invoke(ten_cents_a_call, asynchronous):
    graph, config = desk(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    context = {"model": desk_model(), "max_cost": 0.15}

    def run(given):
        if asynchronous:
            return asyncio.run(graph.ainvoke(given, config, context=context))
        return graph.invoke(given, config, context=context)

    run(ASKED)
    with pytest.raises(LimitError, match=r'having cost \$0.20, before "closer"'):
        run(Command(resume=True))


def test_items_that_start_together_do_not_all_pass_the_cap(ten_cents_a_call, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_PRICES", "ScriptedModel=100/100")
    each = ForEach("each", Agent("poet", "Write {n}."), over="numbers", item="n", concurrency=12)
    graph = build(Sequential("all", [Step("list", lambda: list(range(12)), output_key="numbers"), each]))
    model = ScriptedModel({"poet": lambda request: threading.Event().wait(0.03) or reply()})
    result = Session(graph, model=model, context={"max_cost": 0.25}).send("Go")
    assert (result.status, result.cost) == ("failed", 0.3)


def test_branches_run_at_once_while_the_cap_is_far(ten_cents_a_call):
    both = threading.Barrier(2, timeout=10)
    model = ScriptedModel({name: lambda request: (both.wait(), reply())[1] for name in "ab"})
    graph = build(Parallel("both", [Agent("a", "A."), Agent("b", "B.")]))
    assert Session(graph, model=model, context={"max_cost": 5}).send("Go").cost == 0.2


def test_an_optional_branch_cannot_swallow_the_cap(ten_cents_a_call):
    both = Parallel("both", [Step("a", lambda: "A"), Agent("b", "B.")], optional=["b"])
    graph, model = (
        build(Sequential("all", [Agent("first", "Go."), both])),
        ScriptedModel({"first": [reply()]}),
    )
    assert "reached its cap" in Session(graph, model=model, context={"max_cost": 0.1}).send("Go").error


@pytest.mark.parametrize("unpriced", ["agent", "tool", "fallback"])
def test_an_unpriced_model_is_refused_before_any_call(unpriced, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_COST", "1")
    own = Agent("b", "B.", description="B.", model=None if unpriced == "fallback" else "openai:house-model")
    if unpriced == "fallback":
        monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", "openai:house-model")
    graph = build(
        Agent("a", "A.", tools=[own]) if unpriced == "tool" else Sequential("s", [Agent("a", "A."), own])
    )
    refusal = "price of openai:house-model is unknown.*GRAPHTROUPE_PRICES=house-model="
    with FakeProvider({"*": "Done."}) as server:
        server.use(monkeypatch, "openai")
        monkeypatch.setenv("GRAPHTROUPE_MODEL", "openai:gpt-4o")
        with pytest.raises(UsageError, match=refusal):
            Session(graph).send("Go")
        with pytest.raises(UsageError, match=refusal):
            graph.invoke(ASKED)
        assert not server.requests and not Session.conversations()
        monkeypatch.setenv("GRAPHTROUPE_PRICES", "house-model=1/1")
        assert Session(graph).send("Go").cost > 0


def test_a_capped_turn_stops_when_a_provider_reports_no_tokens(ten_cents_a_call):
    model = ScriptedModel({"a": [reply(given=0)], "b": [reply()]})
    graph = build(Sequential("both", [Agent("a", "A."), Agent("b", "B.")]))
    assert "reported no tokens" in Session(graph, model=model, context={"max_cost": 1}).send("Go").error


def test_a_call_with_no_reply_costs_nothing(monkeypatch):
    monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 0)
    seen = []
    with FakeProvider({"poet": [server_error(), "A poem."]}) as server:
        server.use(monkeypatch, "openai")
        result = Session(build(Agent("poet", "Write.")), model="openai:gpt-4o").send(
            "Go", on_event=seen.append
        )
    assert [event.cost for event in seen if isinstance(event, events.ModelFinished)] == [None, result.cost]


@pytest.mark.parametrize(
    ("cost", "text"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (3e-8, "under $0.000001"),
        (0.000042, "$0.000042"),
        (0.01234, "$0.0123"),
        (0.5, "$0.50"),
        (0.99999, "$1.00"),
        (1234.5, "$1,234.50"),
    ],
)
def test_a_small_amount_never_reads_as_zero(cost, text):
    assert dollars(cost) == text


def test_the_price_table_is_not_loaded_before_it_is_needed():
    program = """
import sys
from graphtroupe import Agent, Session, build
from graphtroupe.testing import ScriptedModel
Session(build(Agent("poet", "Write.")), model=ScriptedModel({"poet": ["A poem."]})).send("Go")
print("genai_prices" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
