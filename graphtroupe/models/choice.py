"""Which model will answer. Front ends ask before a run, so nothing heavy is imported."""

import os
from dataclasses import dataclass
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.settings import Settings

DEFAULT_GEMINI = "gemini:gemini-3.5-flash-lite"

_LOCAL_NOTE = (
    "The embedded model is small, slow and weak: expect mistakes. For better answers, put GOOGLE_API_KEY "
    "in .env (free at https://aistudio.google.com/apikey), or set GRAPHTROUPE_MODEL=openai:NAME."
)
_FORMS = "Use gemini:NAME, openai:NAME, local, local:REPO_OR_PATH or a LangChain PROVIDER:NAME."


@dataclass(frozen=True)
class Choice:
    name: str
    """The spec, such as `gemini:NAME`. For a chat model object, its class and model name."""
    note: str | None = None
    """What a front end should tell the user about this model."""


def choose(model: Any, settings: Settings, api_key: str | None = None) -> Choice:
    """The choice for a spec, a chat model object, or None for the settings' own.

    Raises `UsageError` for an unknown spec or a missing key.
    """
    if model is not None and not isinstance(model, str):
        return Choice(_object_name(model))
    spec = spec_of(model, settings, api_key)
    provider, _, name = spec.partition(":")
    if provider == "local":
        return Choice(spec, _LOCAL_NOTE + _placeholder_hint(settings))
    if not name:
        raise UsageError(f"Unknown model {spec!r}. {_guess(spec) or _FORMS}")
    if provider == "gemini":
        if not (api_key or settings.google_api_key or settings.vertex):
            raise UsageError(
                f"{spec} needs GOOGLE_API_KEY, in the environment or in .env. Keys are free at "
                f"https://aistudio.google.com/apikey.{_placeholder_hint(settings)}"
            )
    elif provider == "openai":
        if not (api_key or settings.openai_api_key or settings.openai_base_url):
            raise UsageError(
                f"{spec} needs OPENAI_API_KEY, in the environment or in .env. For a compatible "
                f"service, set OPENAI_BASE_URL too.{_placeholder_hint(settings)}"
            )
    elif not _langchain_knows(provider):
        raise UsageError(f"Unknown model provider {provider!r} in {spec!r}. {_FORMS}")
    return Choice(spec)


def spec_of(model: str | None, settings: Settings, api_key: str | None = None) -> str:
    """The spec in its usual spelling, with the default filled in. It is not checked."""
    default = DEFAULT_GEMINI if api_key or settings.google_api_key or settings.vertex else "local"
    provider, _, name = ((model or "").strip() or settings.model or default).partition(":")
    provider, name = provider.strip().lower(), name.strip()
    if provider == "google_genai":  # LangChain's name for it.
        provider = "gemini"
    if provider == "local" and name.startswith("~"):
        name = os.path.expanduser(name)
    return f"{provider}:{name}" if name else provider


def _object_name(model: Any) -> str:
    from graphtroupe.models.base import Model, unbound

    if isinstance(model, Model):
        return model.name
    if not (hasattr(model, "invoke") and hasattr(model, "stream")) or isinstance(model, type):
        raise UsageError(f"A model is a spec or a LangChain chat model object, not {type(model).__name__}.")
    model = unbound(model)
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    name = next((name for name in names if isinstance(name, str)), None)
    return f"{type(model).__name__}({name})" if name else type(model).__name__


def _guess(spec: str) -> str | None:
    if spec.startswith("gemini-"):
        return f"Did you mean gemini:{spec}?"
    if spec.startswith("claude-"):
        return f"Did you mean anthropic:{spec}?"
    return f"Did you mean openai:{spec}?" if spec.startswith("gpt-") else None


def _placeholder_hint(settings: Settings) -> str:
    return "".join(f" {name} holds a placeholder, not a key." for name in settings.placeholders)


def _langchain_knows(provider: str) -> bool:
    """Its only public test is to build the model. Without its list, that is left to the run."""
    from langchain.chat_models import base

    return provider in getattr(base, "_BUILTIN_PROVIDERS", [provider])
