"""An imported project on the providers' real clients, against a loopback server."""

import pytest
from google.adk.agents import LlmAgent
from google.adk.tools import google_search
from google.genai import types
from pydantic import BaseModel

from graphtroupe import Session
from graphtroupe.adk import from_adk
from tests.adk.agent_cases import add, agent
from tests.support.providers import ALL_PROVIDERS, MAX_TOKENS, FakeProvider, Reply, call, transfer


@pytest.fixture(autouse=True)
def never_google(monkeypatch):
    """Our own client for Gemini is needed here, and is given the server's address. ADK's is not."""
    monkeypatch.setattr("google.auth.default", None)
    monkeypatch.setattr("google.adk.models.google_llm.Gemini.api_client", None)


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_tools_and_transfers_keep_their_signatures_over_turns(provider, monkeypatch):
    thought = Reply(calls=call("add", a=1, b=2).calls, reasoning="Let me add.")
    script = {"desk": [transfer("adder")], "adder": [thought, "It is 3.", call("add", a=2, b=2), "It is 4."]}
    with FakeProvider(script) as server:
        server.use(monkeypatch, provider)
        session = Session(from_adk(agent("desk", sub_agents=[agent("adder", tools=[add])])))
        assert [session.send(said).reply for said in ("1+2", "2+2")] == ["It is 3.", "It is 4."]
    server.assert_done()


def test_the_projects_own_model_and_settings_are_used_when_none_is_chosen(monkeypatch):
    safety = [types.SafetySetting(category="HARM_CATEGORY_HARASSMENT", threshold="BLOCK_NONE")]
    config = types.GenerateContentConfig(top_p=0.5, seed=7, safety_settings=safety)
    root = LlmAgent(name="a", model="gemini-2.5-pro", tools=[google_search], generate_content_config=config)
    with FakeProvider({"a": ["Found."]}) as server:
        server.use(monkeypatch)
        monkeypatch.delenv("GRAPHTROUPE_MODEL")
        session = Session(from_adk(root))
        assert session.send("Look").reply == "Found."
    body = server.requests[0].body
    assert {getattr(event, "model", None) for event in session.events()} >= {"gemini:gemini-2.5-pro"}
    assert body["generationConfig"] == {"seed": 7}
    assert any(
        "is not given top_p" in getattr(event, "text", "") for event in session.events()
    )  # It has fixed sampling.
    assert body["tools"] == [{"googleSearch": {}}]
    assert body["safetySettings"][0]["threshold"] == "BLOCK_NONE"


@pytest.mark.parametrize("provider", ["gemini", "openai"])
def test_cut_off_text_is_an_answer_and_a_cut_off_call_is_not_run(provider, monkeypatch):
    reasons = []
    root = agent("a", tools=[add], output_key="said")
    root.generate_content_config = types.GenerateContentConfig(max_output_tokens=5)
    root.after_model_callback = lambda callback_context, llm_response: reasons.append(
        llm_response.finish_reason
    )
    half = Reply(calls=call("add", a=1, b=2).calls, finish="MAX_TOKENS")
    with FakeProvider({"a": [MAX_TOKENS, half]}) as server:
        server.use(monkeypatch, provider)
        session = Session(from_adk(root))
        assert (session.send("Talk").state, reasons) == ({"said": MAX_TOKENS.text}, ["MAX_TOKENS"])
        assert any("cut off at its output limit" in getattr(it, "text", "") for it in session.events())
        assert "cut off at its output limit" in session.send("Add").error


@pytest.mark.parametrize("provider", ["gemini", "openai"])
def test_an_answer_with_words_around_its_json_fits_the_schema(provider, monkeypatch):
    with FakeProvider({"a": ['Here it is: {"total": 3}']}) as server:
        server.use(monkeypatch, provider)
        result = Session(from_adk(agent("a", output_schema=Sum, output_key="sum"))).send("1+2")
    assert result.state == {"sum": {"total": 3}}
