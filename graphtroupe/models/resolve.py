"""Turns a spec or a chat model object into a `Model`, importing only the provider that is needed."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache
from pydantic import SecretStr

from graphtroupe.common.forking import after_fork, forget_connections
from graphtroupe.common.importing import unopened
from graphtroupe.common.secrets import redact
from graphtroupe.errors import UsageError
from graphtroupe.models.base import Model, unbound
from graphtroupe.models.choice import choose, spec_of
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from graphtroupe.settings import Settings, check_key, export_foreign

_models: LRUCache[Hashable, tuple[Model, Any]] = LRUCache(maxsize=64)
_cache_lock = threading.Lock()
_build_lock = threading.Lock()  # Fifty branches that start together build one client, not fifty.


@after_fork
def _reset() -> None:
    global _cache_lock, _build_lock
    _cache_lock, _build_lock = threading.Lock(), threading.Lock()
    forget_connections(list(_models.values()))


def resolve(model: Any, frame: Frame) -> Model:
    """The agent's own model, else the run's, else the settings'. Raises `UsageError` for a wrong one."""
    return current_effects().model(frame, lambda: _resolve(model, frame))


def _resolve(model: Any, frame: Frame) -> Model:
    run, settings = frame.run, frame.run.settings
    if model is None:
        model = run.options.model
    if isinstance(model, Model):
        return model
    if model is not None and not isinstance(model, str):
        # The cache holds the object too, so that its id is not reused.
        return _cached(
            id(model), model, settings, lambda: _wrap(model, choose(model, settings).name, settings)
        )
    spec = spec_of(model, settings, run.api_key)
    provider, _, name = spec.partition(":")
    if provider == "local":
        from graphtroupe.models.local.forks import load

        return load(name or None, frame)
    api_key = _pasted_key(provider, run)
    access = (
        (
            settings.google_api_key,
            settings.google_base_url,
            settings.openai_api_key,
            settings.openai_base_url,
        ),
        (settings.vertex, settings.vertex_project, settings.vertex_location, settings.vertex_base_url),
        (settings.google_credentials, _own_variables(provider, settings)),
        (api_key, settings.foreign_secrets, tuple(settings.foreign.items())),
    )
    return _cached((spec, access), None, settings, lambda: _connect(spec, settings, api_key))


def _own_variables(provider: str, settings: Settings) -> tuple[tuple[str, str], ...]:
    """Those that another provider's library reads, such as its base URL."""
    if provider in ("gemini", "openai"):
        return ()
    export_foreign(settings)  # It reads the environment alone.
    prefix = provider.partition("_")[0].upper()
    return tuple(item for item in os.environ.items() if item[0].startswith(prefix))


def _pasted_key(provider: str, run: Run) -> str | None:
    """The run's key, if it is for `provider`: it must never be sent to another one."""
    own = run.options.model
    if not run.api_key or not (own is None or isinstance(own, str)):
        return None
    if spec_of(own, run.settings, run.api_key).partition(":")[0] != provider:
        return None
    try:
        return check_key(run.api_key.strip())
    except ValueError as error:
        raise UsageError(f"The API key is wrong: {error}.") from None


def _cached(identity: Hashable, held: Any, settings: Settings, build: Callable[[], Model]) -> Model:
    key = (identity, settings.model_timeout, settings.vision, settings.context_tokens, settings.openai_api)
    if model := _lookup(key):
        return model
    with _build_lock:
        if model := _lookup(key):
            return model
        model = build()
        model.context_tokens = settings.context_tokens or model.context_tokens
        if settings.vision is not None:
            model.vision = settings.vision
        with _cache_lock:
            _models[key] = (model, held)
        return model


def _lookup(key: Hashable) -> Model | None:
    with _cache_lock:
        return _models[key][0] if key in _models else None


def _connect(spec: str, settings: Settings, api_key: str | None) -> Model:
    choose(spec, settings, api_key)
    provider, _, name = spec.partition(":")
    pasted = SecretStr(api_key) if api_key else None
    if provider == "gemini":
        # The library wants a few error classes from this package, which loads a whole second SDK.
        with unopened("google.genai._gaos"):
            from graphtroupe.models.gemini.model import connect_gemini

        return connect_gemini(name, api_key, settings)
    if provider == "openai":
        from graphtroupe.models.openai.model import connect_openai

        return connect_openai(name, pasted or settings.openai_api_key, settings)
    return _wrap(_other_provider(spec, settings, api_key), spec, settings)


def _wrap(chat: Any, name: str, settings: Settings) -> Model:
    # By name, since `isinstance` would import every provider's package.
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(unbound(chat)).__mro__}
    if ("langchain_google_genai", "ChatGoogleGenerativeAI") in kinds:
        from graphtroupe.models.gemini.model import Gemini

        return Gemini(chat, name, settings.model_timeout)
    if ("langchain_openai", "BaseChatOpenAI") in kinds:
        from graphtroupe.models.openai.model import OpenAI

        of_openai = {("langchain_openai", "ChatOpenAI"), ("langchain_openai", "AzureChatOpenAI")} & kinds
        return OpenAI(chat, name, settings.model_timeout, settings.openai_api if of_openai else None)
    if ("langchain_anthropic", "ChatAnthropic") in kinds:
        from graphtroupe.models.anthropic import Anthropic

        return Anthropic(chat, name)
    return Model(chat, name)


def _other_provider(spec: str, settings: Settings, api_key: str | None) -> Any:
    from langchain.chat_models import init_chat_model

    options: dict[str, Any] = {"api_key": api_key} if api_key else {}
    if spec.startswith("ollama:") and settings.context_tokens:
        options["num_ctx"] = settings.context_tokens  # Its own window may be smaller, and it would not say.
    try:
        chat = init_chat_model(spec, **options)
        if "max_retries" in type(chat).model_fields:  # Its retries would multiply ours.
            chat = init_chat_model(spec, max_retries=0, **options)
    except Exception as error:
        reason = redact(" ".join(str(error).split()), [api_key, *settings.secrets()])
        # Pydantic quotes a shortened copy of its input, which no search for the key would find.
        reason = reason.partition(" [type=")[0].rstrip(".")
        advice = "Check the provider's name, that its package is installed, and that its key is set."
        raise UsageError(f"Cannot set up {spec}: {reason}. {advice}") from None
    return chat
