"""Tool calls of earlier turns, through each provider's real client."""

import itertools

from graphtroupe import Agent, Session, Tool, ask_user, build
from tests.support.providers import ALL_PROVIDERS, Call, Reply, call


def find(name: str, size: int = 0) -> str:
    """Find a product."""
    return f"sku-{name}" + "." * size


def pay(sku: str) -> str:
    """Pay for a product."""
    return "Paid."


def send(text, *tools):
    return Session(build(Agent("poet", "Sell.", tools=tools)), "t").send(text)


def test_whole_short_unanswered_and_removed_calls_are_all_taken(serve, any_provider):
    big = [call("find", name="tea", size=30_000) + call("find", name="jam"), "Found."]
    server = serve(
        any_provider, *big, *big, call("pay", sku="sku-jam"), "Fine.", "Ok.", "Bye.", thinking=True
    )
    tools = find, Tool(pay, approval=True)
    assert [send(text, *tools).status for text in "abcd"] == ["done", "done", "paused", "done"]
    assert send("e", find).reply == "Ok."
    assert send("f").reply == "Bye."
    server.assert_done()
    for request in server.requests[-3:]:
        assert all(part in request.text for part in ("was left out", "sku-tea...", "sku-jam", "given up"))


def test_ids_that_repeat_across_turns(serve, any_provider):
    id = {"gemini": "gem0", "vertex": "vtx0"}.get(any_provider, "call_0")
    same = Reply(calls=(Call("find", {"name": "tea"}, id=id),))
    server = serve(any_provider, *[same, "Found."] * 3, thinking=True)
    assert [send(text, find).reply for text in "abc"] == ["Found."] * 3
    server.assert_done()
    assert len({made.id for message in server.requests[-1].messages for made in message.calls}) == 3


def test_calls_keep_their_place_around_a_question(serve, any_provider):
    replies = call("ask_user", question="Which?"), call("find", name="jam"), "Found.", "Bye."
    server = serve(any_provider, *replies, thinking=True)
    assert [send(text, find, ask_user).status for text in ("Buy.", "Jam.", "Thanks.")] == [
        "paused",
        "done",
        "done",
    ]
    server.assert_done()
    text = server.requests[-1].text
    assert text.index("Buy.") < text.index("Jam.") < text.index("sku-jam") < text.index("Found.")


def test_every_switch_of_provider_between_turns(serve, monkeypatch):
    order = [provider for pair in itertools.combinations(ALL_PROVIDERS, 2) for provider in pair]
    server = serve(order[0], *[call("find", name="tea"), "Found."] * len(order), thinking=True)
    for provider in order:
        server.use(monkeypatch, provider)
        assert send("Tea?", find).reply == "Found."
    server.assert_done()
    assert server.requests[-1].text.count("sku-tea") == len(order)
