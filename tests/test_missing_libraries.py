"""What a platform has no wheel for, or a later version of a library may drop."""

import sys

from graphtroupe import Agent, Session, build


def error_with(model):
    return Session(build(Agent("a", "Help.")), model=model).send("Hi.").error


def test_the_embedded_model_says_that_it_is_missing_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    error = error_with("local:some/repository")
    assert "xllamacpp, which is not installed" in error and "GOOGLE_API_KEY" in error


def test_an_unknown_provider_is_refused_without_langchains_list(monkeypatch):
    from langchain import chat_models

    monkeypatch.setattr(chat_models, "base", object())
    assert "Cannot set up gemnii:flash" in error_with("gemnii:flash")
