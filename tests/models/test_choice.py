"""Which model answers, and with whose key."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.language_models import FakeListChatModel

from graphtroupe.errors import ModelError, UsageError
from graphtroupe.models import resolve as resolving
from graphtroupe.models.choice import DEFAULT_GEMINI, choose
from graphtroupe.models.resolve import resolve
from graphtroupe.settings import load_settings
from tests.support.calls import Caller
from tests.support.providers import KEY


def test_the_default_follows_the_key(monkeypatch):
    keyless = choose(None, load_settings())
    assert keyless.name == "local"
    assert "weak" in keyless.note and "GOOGLE_API_KEY" in keyless.note
    assert choose(None, load_settings(), api_key="pasted").name == DEFAULT_GEMINI
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    assert (choose(None, load_settings()).name, choose(None, load_settings()).note) == (DEFAULT_GEMINI, None)
    monkeypatch.setenv("GRAPHTROUPE_MODEL", "Ollama: qwen3:4B")
    assert choose(None, load_settings()).name == "ollama:qwen3:4B"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gemini-3.6-flash", "Did you mean gemini:gemini-3.6-flash"),
        ("nonsense", "Unknown model 'nonsense'. Use gemini:NAME"),
        ("gemini:", "Unknown model"),
        ("gemnii:flash", "Unknown model provider 'gemnii'"),
        ("gemini:flash", "needs GOOGLE_API_KEY.*GEMINI_API_KEY holds a placeholder"),
        ("openai:any", "needs OPENAI_API_KEY"),
        (7, "not int"),
        (FakeListChatModel, "chat model object"),
    ],
)
def test_a_wrong_choice_says_what_to_do(model, message, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "your-key-here")
    with pytest.raises(UsageError, match=message):
        choose(model, load_settings())
    with pytest.raises(UsageError, match=message):
        resolve(model, Caller().frame)


def test_no_provider_is_imported_before_it_is_called():
    code = """
import sys
from graphtroupe.models.choice import choose
from graphtroupe.settings import load_settings
choose(None, load_settings(), "key")
print([name for name in ("langchain_core", "langgraph") if name in sys.modules])
import graphtroupe.models.call
print([name for name in ("google.genai", "openai", "langchain", "xllamacpp") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n[]\n"


def test_the_agent_comes_before_the_run_and_the_run_before_the_settings(serve):
    server = serve("openai", "1", "2", "3")
    Caller().ask(), Caller(model="openai:run").ask(), Caller(model="openai:run").ask(model="openai:own")
    assert [request.model for request in server.requests] == ["test-model", "run", "own"]


def test_a_compatible_service_needs_no_key(serve, monkeypatch):
    server = serve("openai", "Hello.", key="unused")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/chat/completions")
    assert Caller().ask().text == "Hello."


def test_models_are_reused_until_their_settings_change(serve, provider, monkeypatch):
    serve(provider)
    model = resolve(None, Caller().frame)
    assert resolve(None, Caller().frame) is model
    assert (model.vision, model.context_tokens) == (True, 1_048_576 if provider == "gemini" else None)
    monkeypatch.setenv("GRAPHTROUPE_VISION", "no")
    monkeypatch.setenv("GRAPHTROUPE_CONTEXT_TOKENS", "4000")
    model = resolve(None, Caller().frame)
    assert (model.vision, model.context_tokens) == (False, 4000)


def test_the_cache_is_bounded():
    frame = Caller().frame
    for number in range(200):
        assert resolve(FakeListChatModel(responses=[str(number)]), frame).chat.responses == [str(number)]
    assert len(resolving._models) == 64


def test_a_pasted_key_serves_its_own_run_alone(serve, provider):
    server = serve(provider, "Mine.", key="the-pasted-key")
    Path(".env").write_text("GOOGLE_API_KEY=the-shared-key\nOPENAI_API_KEY=the-shared-key")
    for name in ("GOOGLE_API_KEY", "OPENAI_API_KEY"):
        os.environ.pop(name, None)
    assert Caller(api_key=" the-pasted-key\n").ask().text == "Mine."
    with pytest.raises(ModelError, match="refused the API key"):
        Caller().ask()
    with pytest.raises(UsageError, match="copy it again"):
        Caller(api_key="two keys").ask()
    assert [request.key for request in server.requests] == ["the-pasted-key", "the-shared-key"]


def test_a_pasted_key_never_goes_to_another_provider(serve):
    other = serve("openai", "Hello.")
    serve("gemini")
    Caller(api_key="a-key-for-google").ask(model="openai:any")
    assert other.requests[0].key == KEY


def test_other_providers_get_their_keys_from_the_file(monkeypatch):
    class Chat(FakeListChatModel):
        max_retries: int = 2

    def init_chat_model(spec, **options):
        return Chat(responses=[f"{spec} {os.environ['GROQ_API_KEY']}"], **options)

    monkeypatch.setattr("langchain.chat_models.init_chat_model", init_chat_model)
    monkeypatch.setenv("GROQ_API_KEY", "")
    for key in ("first", "second"):
        Path(".env").write_text(f"GROQ_API_KEY={key}")
        assert Caller().ask(model="groq:fast").text == f"groq:fast {key}"
    assert resolve("groq:fast", Caller().frame).chat.max_retries == 0
    monkeypatch.setenv("GROQ_API_KEY", "the-users")
    assert Caller().ask(model="groq:other").text == "groq:other the-users"


def test_a_provider_that_is_not_installed_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_upstage", None)
    with pytest.raises(UsageError, match=r"Cannot set up upstage:solar: .*langchain-upstage"):
        Caller().ask(model="upstage:solar")
