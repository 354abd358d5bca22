"""One rule says what is masked, wherever text leaves a run."""

import pytest

from graphtroupe import Agent, Sequential, Session, Step, build
from graphtroupe.settings import load_settings
from graphtroupe.testing import ScriptedModel, recording
from tests.sessions.teams import uses


def everything_kept(key, tmp_path):
    """By place, what a turn leaves behind when `key` is in its message, a tool's result and an error."""

    def read_env() -> str:
        return f"KEY={key}."

    def fail():
        raise ValueError(f"Bad key {key}.")

    graph = build(Sequential("s", [Agent("a", "Help.", tools=[read_env]), Step("fail", fail)]))
    session, events = Session(graph, model=ScriptedModel({"a": [uses("read_env"), f"It is {key}."]})), []
    with recording(tmp_path / "tape.json"):
        result = session.send(f"Mine is {key}.", on_event=events.append)
    return {
        "events": repr(events),
        "error": result.error,
        "history": repr(session.history()),
        "store": repr([file.read_bytes() for file in load_settings().home.glob("*.db*")]),
        "recording": (tmp_path / "tape.json").read_text(),
        "export": session.export("json") + session.export("markdown"),
    }


@pytest.mark.parametrize(
    ("variable", "key"),
    [
        ("OPENAI_API_KEY", "sk-1a2b3c"),
        ("OPENAI_API_KEY", "sk-letters"),
        ("GOOGLE_API_KEY", "onlylowercaselettersbutlong"),
        ("ANTHROPIC_API_KEY", "Zx81kq77Lp"),
        ("HF_TOKEN", "hf_0123456789abcdefghij"),
    ],
)
def test_a_key_is_masked_in_every_place(variable, key, monkeypatch, tmp_path):
    monkeypatch.setenv(variable, key)
    for place, text in everything_kept(key, tmp_path).items():
        assert key not in text and "[secret]" in text, place


@pytest.mark.parametrize("dummy", ["ollama", "anything", "not-needed", "messages"])
def test_a_dummy_key_garbles_no_text(dummy, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", dummy)
    for place, text in everything_kept(dummy, tmp_path).items():
        assert dummy in text and "[secret]" not in text, place


def test_a_key_that_begins_with_another_is_masked_whole(monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_API_KEY", "sk-1a2b3c4d")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1a2b3c4d-Tail9Z")
    for place, text in everything_kept("sk-1a2b3c4d-Tail9Z", tmp_path).items():
        assert "Tail9Z" not in text, place
