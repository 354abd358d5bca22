"""The model, which belongs to the conversation, and pasted keys, which belong to their provider."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

import streamlit as st

from graphtroupe.display.markup import tag
from graphtroupe.errors import UsageError
from graphtroupe.models.choice import DEFAULT_GEMINI, Choice, spec_of
from graphtroupe.settings import load_settings
from graphtroupe.storage.store import Conversation
from ui.backend import open_backend
from ui.console.advice import for_page
from ui.console.components import callout
from ui.console.submits import digest
from ui.console.widgets import html, plain
from ui.formatting import brief

_NEW_CHATS = ""


class Access(NamedTuple):
    spec: str | None
    """None for the model in the settings."""
    key: str | None


def with_key(spec: str | None) -> Access:
    """The model, with the key that this tab has pasted for its provider and endpoint."""
    settings = load_settings()
    if settings.server_url:
        return Access(None, None)
    key = str(st.session_state.get(_key_name(spec)) or "").strip() or None
    # Named in full, so that neither a resume nor a reload gives the key, or the conversation, another model.
    return Access(spec_of(spec, settings, key) if key else spec, key)


def of(row: Conversation | None) -> Access:
    """For a conversation, or for a new one."""
    spec = _picked(row)
    if spec is None and row and row.model:  # Given no model, a resume would use the stored one.
        spec = with_key(None).spec or spec_of(None, load_settings())
    return with_key(spec)


def choice(row: Conversation | None) -> Choice:
    """Raises `UsageError` for an unknown model or a missing key."""
    return open_backend().model(*of(row))


def show(row: Conversation | None) -> None:
    try:
        name, note = choice(row).name, None
    except UsageError as error:
        name, note = "Model not ready", callout("failed", "", for_page(str(error)))
    label = plain(brief(name.rpartition("/")[2], 30))
    with st.popover(label, icon=":material/neurology:", key="model-menu"), st.container(width=360):
        if server := open_backend().server:
            html(tag("p.gt-muted", f"The server at {server} chooses the model."))
            return
        spec, thread = _picked(row), row.thread if row else _NEW_CHATS
        # A widget of its own for each conversation, so that a late request cannot change another's model.
        key = f"model-{digest(thread)}"

        def pick() -> None:
            picked = str(st.session_state[key] or "").strip() or None
            st.session_state.setdefault("models", {}).update({thread: picked, _NEW_CHATS: picked})

        options = list(dict.fromkeys(filter(None, [DEFAULT_GEMINI, "local", spec, _picked(None)])))
        st.session_state[key] = spec
        st.selectbox(
            "Model",
            options,
            index=None,
            key=key,
            on_change=pick,
            accept_new_options=True,
            placeholder="As in the settings. Or type openai:NAME",
        )
        key_field(spec)
        if note:
            html(note)


def key_field(spec: str | None) -> None:
    provider, endpoints = _destination(spec)
    if provider == "local":
        return
    hosts = ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in endpoints)
    st.text_input(
        plain(f"API key for {provider}{' at ' * bool(hosts)}{hosts}"),
        key=_key_name(spec),
        type="password",
        autocomplete="off",
        persist_state="session",
    )
    html(tag("p.gt-muted", "It goes to no other provider, and is never stored. A reload forgets it."))


def other_key_field(row: Conversation | None, spec: str) -> None:
    """The field for this model's key, unless the menu has it."""
    if ":" in spec and not open_backend().server and _key_name(spec) != _key_name(_picked(row)):
        key_field(spec)


def _picked(row: Conversation | None) -> str | None:
    picks: dict[str, str | None] = st.session_state.get("models", {})
    return picks.get(row.thread, row.model) if row else picks.get(_NEW_CHATS)


def _key_name(spec: str | None) -> str:
    return f"api-key-{digest(_destination(spec))}"


def _destination(spec: str | None) -> tuple[str, list[str]]:
    """The provider that a key for this model would go to, and the addresses that are set for it."""
    settings = load_settings()
    provider = spec_of(spec, settings, "a key").partition(":")[0]
    if provider == "gemini":
        vertex = settings.vertex_base_url or "https://aiplatform.googleapis.com"
        urls = [vertex if settings.vertex else settings.google_base_url]
    elif provider == "openai":
        urls = [settings.openai_base_url]
    else:  # Its library reads variables of its own.
        prefix, variables = provider.partition("_")[0].upper(), {**settings.foreign, **os.environ}
        urls = [variables[name] for name in sorted(variables) if prefix and name.startswith(prefix)]
    return provider, [url for url in urls if url and url.startswith(("http://", "https://"))]
