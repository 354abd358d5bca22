"""Claude's own rules, through langchain-anthropic."""

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage

from graphtroupe import Agent, Loop, Session, build, exit_loop
from graphtroupe.events import ModelFinished
from tests.support.calls import PRICE, Caller, results, stored
from tests.support.providers import Raw, call

OLDER = "anthropic:claude-haiku-4-5"


def price(symbol: str) -> str:
    """The price of a share."""
    return "3"


def thinking_blocks(request):
    turns = (turn["content"] for turn in request.body["messages"] if isinstance(turn["content"], list))
    return sum(block["type"] == "thinking" for blocks in turns for block in blocks)


def test_thinking_goes_back_only_under_the_instruction_that_it_was_made_under(serve):
    server = serve("anthropic", thinking=True)
    poet = [call("price", symbol="A"), "Draft.", call("price", symbol="B"), "Final."]
    server.script({"poet": poet, "critic": ["Shorter.", call("exit_loop")]})
    writer = Agent("poet", "Write. Notes: {notes?}", tools=[price], output_key="poem")
    critic = Agent("critic", "Judge {poem}", tools=[exit_loop], output_key="notes")
    assert Session(build(Loop("loop", [writer, critic], max_iterations=2))).send("Go").status == "done"
    server.assert_done()
    assert [thinking_blocks(request) for request in server.asked("poet")] == [0, 1, 0, 1]


def test_a_chain_of_calls_keeps_all_its_thinking(serve, stream):
    server = serve("anthropic", call("price", symbol="A"), call("price", symbol="B"), "Done.", thinking=True)
    history = ["Prices?"]
    for texts in (["1"], ["2"], []):
        reply = stored(Caller(stream=stream, model=OLDER).ask(*history, tools=[PRICE], thinking="low"))
        history += [reply, *results(reply, *texts)]
    server.assert_done()
    assert [(thinking_blocks(it), it.thinking) for it in server.requests] == [(0, 1024), (1, 1024), (2, 1024)]


def test_a_turn_that_another_model_began_goes_on_without_a_budget(serve):
    server = serve("anthropic", "Done.")
    asks = AIMessage("", tool_calls=[{"id": "functions.price:0", "name": "price", "args": {}}])
    Caller(model=OLDER).ask("Hi", asks, *results(asks, "3"), tools=[PRICE], thinking="high")
    server.assert_done()


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-6", "anthropic:claude-of-next-year"])
def test_a_refused_temperature_is_left_out(serve, model):
    serve("anthropic", "Fine.")
    caller = Caller(model=model)
    assert caller.ask(temperature=0).text == "Fine."
    assert caller.notices == [f"{model} takes no temperature setting, so it was left out."]


@pytest.mark.parametrize(("cap", "budget"), [(6000, 3000), (500, None)])
def test_a_budget_leaves_room_for_the_answer(serve, cap, budget):
    server = serve("anthropic", "Fine.")
    Caller(model=OLDER).ask(thinking="high", max_output_tokens=cap, temperature=0)
    server.assert_done()
    assert (server.requests[0].thinking, server.requests[0].max_output_tokens) == (budget, cap)


def test_a_paused_search_goes_on_and_shows_in_the_event(serve):
    page = {"url": "https://a.example", "title": "A"}
    found = [{"type": "web_search_result", "encrypted_content": "xyz", **page}]
    cited = {"type": "web_search_result_location", "cited_text": "3", "encrypted_index": "i", **page}
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 4,
        "cache_creation_input_tokens": 2,
        "output_tokens": 5,
    }

    def said(reason, *content):
        return Raw(
            {"type": "message", "model": "m", "content": content, "stop_reason": reason, "usage": usage}
        )

    server = serve(
        "anthropic",
        said(
            "pause_turn",
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "A"}},
        ),
        said(
            "end_turn",
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
            {"type": "text", "text": "It is 3.", "citations": [cited]},
        ),
    )
    chat = ChatAnthropic(model="claude-sonnet-5-6").bind_tools(
        [{"type": "web_search_20250305", "name": "web_search"}]
    )
    caller = Caller()
    caller.ask(model=chat, tools=[PRICE])
    assert [tool["name"] for tool in server.requests[1].body["tools"]] == ["price", "web_search"]
    (event,) = caller.saw(ModelFinished)
    (search,) = event.provider_tools
    assert (event.text, event.sources, search["args"]) == ("It is 3.", [page], {"query": "A"})
    assert page["url"] in search["result"] and "xyz" not in search["result"]
    assert (event.input_tokens, event.cached_tokens, event.cache_write_tokens) == (14, 8, 4)
