"""A stored model call, made again outside its conversation."""

import pytest
from pydantic import BaseModel

from graphtroupe import Agent, Generation, Session, build
from graphtroupe.sessions.timeline import fold
from graphtroupe.sessions.trial import Trial
from tests.support.providers import ALL_PROVIDERS, FakeProvider, call, server_error
from tests.support.scenarios import sign


class Answer(BaseModel):
    price: int


def tried(session, turn, index, model=None):
    trial = Trial(model, None)
    trial.run(session, turn, fold(session.events(turn)).model_calls[index], "Be brief.")
    return fold(trial.events)


@pytest.mark.parametrize("name", ALL_PROVIDERS)
def test_only_the_instruction_differs_and_nothing_runs_or_is_stored(name, monkeypatch):
    priced = []

    def price(item: str) -> int:
        """Look up a price."""
        priced.append(item)
        return len(item)

    script = [call("price", item="tea") + call("price", item="milk"), {"price": 7}, {"price": 0}]
    with FakeProvider({"*": [*script, call("price", item="jam")]}) as server:
        server.use(monkeypatch, name)
        agent = Agent(
            "clerk", "Sum.", tools=[price], output_schema=Answer, generation=Generation(max_output_tokens=99)
        )
        session = Session(build(agent))
        session.send("How much?", attachments=[("sign.png", sign()), ("list.txt", b"Tea, milk")])
        session.send("And now?", attachments=[("list.txt", b"Nothing")])
        stored = session.export()
        turn = tried(session, 1, 1)
    server.assert_done()
    first, again = server.requests[1], server.requests[3]
    assert again.system == "Be brief." and "Tea, milk" in again.text
    assert [each.text for each in again.messages] == [each.text for each in first.messages]
    assert (again.tools, again.schema, again.images) == (first.tools, first.schema, first.images)
    assert turn.model_calls[0].finished.tool_calls[0]["args"] == {"item": "jam"}
    assert sorted(priced) == ["milk", "tea"] and session.export() == stored


def test_the_fallback_does_not_answer_for_the_model_that_was_asked(monkeypatch):
    with FakeProvider(lambda request: server_error() if request.model == "down" else "Hi.") as server:
        server.use(monkeypatch, "openai")
        monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", "openai:test-model")
        session = Session(build(Agent("a", "A.")))
        session.send("Go")
        assert tried(session, 1, 0, "openai:down").status == "failed"
