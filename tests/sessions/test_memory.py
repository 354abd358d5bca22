"""What outlasts a turn, and what is left out of a long conversation."""

import pytest

from graphtroupe import Agent, Sequential, Session, Step, build
from graphtroupe.events import Notice
from graphtroupe.testing import ScriptedModel, call
from tests.sessions.teams import of_kind
from tests.support.providers import PROVIDERS, FakeProvider


def test_only_a_kept_key_outlasts_its_turn(store_backend):
    def count(total: int = 0) -> int:
        return total + 1

    def note(total: int) -> str | None:
        return "first" if total == 1 else None

    steps = [Step("count", count, output_key="total"), Step("note", note, output_key="note")]
    graph = build(Sequential("s", steps), keep=["total"])
    states = [Session(graph, thread).send("Go.").state for thread in "aab"]
    assert states == [{"total": 1, "note": "first"}, {"total": 2}, {"total": 1, "note": "first"}]


def test_user_keys_are_shared_by_one_users_conversations_alone(store_backend):
    def count(user_visits: int = 0) -> int:
        return user_visits + 1

    graph = build(Step("count", count, output_key="user:visits"))
    users = [None, "default", "(nobody)", "a.b@example.com", "a%2Eb@example%2Ecom", "a_b", "A_B", "%", "*"]
    users += ["langgraph", "nul\0", "half \ud800", "😀" * 200]
    for visit in (1, 2):
        for user in users:
            session = Session(graph, user=user)
            assert session.send("Go.").state == {"user:visits": visit}, user
    session.delete()
    Session(graph, "t", user="ana").send("Go.")
    assert Session(graph, "t").send("Go.").state == {"user:visits": 2}  # A thread remembers its user.
    assert Session(graph, user=users[-1]).send("Go.").state == {"user:visits": 3}


def test_the_oldest_turns_are_left_out_and_the_user_is_told():
    model = ScriptedModel({"a": lambda _: "word " * 100}, profile={"max_input_tokens": 1000})
    session = Session(build(Agent("a", "Talk.")), model=model)
    for turn in range(10):
        session.send(f"Question {turn}.")
    asked = [message.text for message in model.requests[-1].messages if message.type == "human"]
    assert 1 < len(asked) < 10 and asked == [f"Question {turn}." for turn in range(10 - len(asked), 10)]
    assert not of_kind(session.events(2), Notice)
    assert f"first {10 - len(asked)} earlier turns" in of_kind(session.events(), Notice)[0].text
    assert len(session.history()) == 20


def test_a_call_is_left_out_together_with_its_result():
    def read(page: int) -> str:
        return f"page {page} " * 100

    replies = [*([call("read", page=page), call("read", page=-page)] for page in range(1, 6)), "Done."]
    model = ScriptedModel({"a": replies}, profile={"max_input_tokens": 2000})
    session = Session(build(Agent("a", "Read.", tools=[read])), model=model)
    assert session.send("Go.").reply == "Done."  # The scripted model refuses a call without its result.
    assert "page -5" in model.requests[-1].text and "page 1" not in model.requests[-1].text
    assert "rounds of tool calls" in of_kind(session.events(), Notice)[-1].text


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_window_of_unknown_size_is_found_from_the_providers_refusal(provider, monkeypatch):
    with FakeProvider({"a": "word " * 200}, max_bytes=4000) as server:
        server.use(monkeypatch, provider)
        session = Session(build(Agent("a", "Talk.")))
        assert {session.send(f"Question {turn}.").status for turn in range(8)} == {"done"}
    assert any("context window" in notice.text for notice in of_kind(session.events(), Notice))
