"""One run of one node: ADK's session as the checkpoint has it, and the update that comes of it."""

import asyncio
import copy
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from google.adk.agents import InvocationContext, LlmAgent, RunConfig
from google.adk.apps import App
from google.adk.auth.credential_service.in_memory_credential_service import InMemoryCredentialService
from google.adk.events import Event
from google.adk.memory import InMemoryMemoryService
from google.adk.plugins import PluginManager
from google.adk.sessions import Session, State
from google.adk.sessions.in_memory_session_service import InMemorySessionService
from google.genai import types
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphDrained
from pydantic_core import to_jsonable_python

from graphtroupe.adk import internals
from graphtroupe.adk.artifacts import Artifacts, pack, unpack
from graphtroupe.adk.channels import ARTIFACTS, EVENTS, REQUESTS, STATE, TURN, UNSAVED
from graphtroupe.adk.live_state import LiveState
from graphtroupe.adk.places import tree_of
from graphtroupe.common.secrets import redacted
from graphtroupe.declare.open_keys import ORDER, REPLACE
from graphtroupe.declare.template import as_text
from graphtroupe.errors import StepError
from graphtroupe.files.stored import FileStore
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.nodes.keys import user_namespace
from graphtroupe.runtime.frame import Frame, notify
from graphtroupe.runtime.loops import submit_user_code

EDITED = "graphtroupe_edited"
"""In the `custom_metadata` of an answer whose key was edited: the new value."""

_GRACE_SECONDS = 2.0  # After a stop request. A tool that is left behind would run again on resume.
_MOST_SHARED_KEYS = 100_000


class Project:
    """What every turn of an imported project shares."""

    def __init__(self, app: App, search: Callable[..., Any] | None) -> None:
        self.app, self.search = app, search
        self.plugins = PluginManager(plugins=app.plugins)
        self.memory, self.credentials = InMemoryMemoryService(), InMemoryCredentialService()
        agents = (place.node for place in tree_of(app).walk())
        self.output_keys = {(it.name, it.output_key) for it in agents if isinstance(it, LlmAgent)}


@dataclass
class _Live:
    """What a turn keeps in memory between its nodes, until it pauses or ends.

    So a value in the state stays the object that it was, and parallel branches see each other's writes.
    """

    context: InvocationContext
    state: LiveState
    committed: dict[str, Any] = field(default_factory=dict)
    """The last value that an event gave to each key, as JSON."""
    events: dict[str, Event] = field(default_factory=dict)
    tools: dict[str, Any] = field(default_factory=dict)
    """The tools that a reply was offered, by its event's id, until its calls are answered."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held by a plain function that is given a context. ADK runs those one at a time."""


class Step:
    """It is made, and gives its `update`, on the node's worker. Between the two it is used on the loop."""

    def __init__(
        self, project: Project, frame: Frame, config: RunnableConfig, values: Mapping[str, Any], turn: str
    ) -> None:
        self.project, self.frame, self.values = project, frame, values
        self.writes: dict[str, Any] = {}
        """More for the node's update."""
        self.routes: list[str] | None = None
        """The nodes that come next, if conditional edges leave this one."""
        self.said: list[BaseMessage] = []
        self.requests: dict[str, Any] = {}
        self.in_branch = False
        """Whether other nodes may be running beside it."""
        self.grace = _GRACE_SECONDS
        self.tool_calls: list[Future[Any]] = []
        self.blame: dict[int, StepError] = {}
        """For the exceptions of tools, by id: the error that names the tool."""
        self.on_event: Callable[[Event], None] = lambda event: None
        self.artifacts = Artifacts(frame, values.get(ARTIFACTS, ()))
        self.is_served = runtime_of(config).server_info is not None
        self._store = runtime_of(config).store
        self.added: list[Event] = []
        self._written: dict[str, None] = {}
        self._shared: dict[str, Any] | None = None
        stored = {data["id"]: data for data in values.get(EVENTS, ())}  # An edited answer is stored again.
        self.live: _Live = frame.run.shared(("adk", turn), lambda: self._begin(turn, stored))

        known = self.live.events
        for id, data in stored.items():
            if id not in known:
                known[id] = event_from(data, frame.run.files)
        self.session: Session = self.live.context.session.model_copy()
        self.session.state = self.live.state
        self.session.events = [known[id] for id in stored]
        message = known.get(values.get(TURN, {}).get("message"))
        self._context = self.live.context.model_copy(
            update={
                "session": self.session,
                "session_service": _Sessions(self),
                "artifact_service": self.artifacts,
                "user_content": message and message.content,
            }
        )
        internals.set_event_queue(self._context, self)

    def _begin(self, turn: str, stored: Mapping[str, Any]) -> _Live:
        app, frame = self.project.app, self.frame
        context = InvocationContext(
            invocation_id=f"e-{turn}",
            agent=app.root_agent,
            session=Session(
                id=frame.thread or turn, app_name=app.name, user_id=frame.run.options.user or "user"
            ),
            session_service=InMemorySessionService(),
            memory_service=self.project.memory,
            credential_service=self.project.credentials,
            plugin_manager=self.project.plugins,
            run_config=RunConfig(),
        )
        state = {**self.values.get(STATE, {}), **self.values.get(UNSAVED, {})}
        if self.is_served:  # A client can edit its thread's copy, which code would then pass on to everyone.
            state = {key: value for key, value in state.items() if not key.startswith(State.APP_PREFIX)}
            state |= self._stored_keys(State.APP_PREFIX)
        events = {id: event_from(data, frame.run.files) for id, data in stored.items()}
        self._edit_answers(list(events.values()))
        return _Live(context, LiveState(copy.deepcopy(state)), events=events)

    def _edit_answers(self, events: list[Event]) -> None:
        """If a key was edited, as in a fork, so is the answer that it came from."""
        held, given = self.values.get(STATE, {}), self.values.get(TURN, {}).get("given", ())
        writers: dict[str, Event] = {}
        for event in events:
            writers |= dict.fromkeys(event.actions.state_delta, event)
        for key, event in writers.items():
            is_answer = (event.author, key) in self.project.output_keys and answer_in(event)
            if not is_answer or key not in held or key in given or self._namespace(key):
                continue
            value = redacted(held[key])
            # Of parallel branches, the one that wrote a key last need not have the last event.
            rivals = (
                it for it in events if it.invocation_id == event.invocation_id and it.branch != event.branch
            )
            if all(it.actions.state_delta.get(key) != value for it in (event, *rivals)):
                event.content = types.Content(role="model", parts=[types.Part(text=as_text(value))])
                event.actions.state_delta[key] = value
                event.custom_metadata = {**(event.custom_metadata or {}), EDITED: value}
                self.added.append(event)
                if any(message.id == event.id for message in self.values["messages"]):
                    self.say(as_text(value), event.author, event.id)

    def context(self, **fields: Any) -> InvocationContext:
        context: InvocationContext = self._context.model_copy(update=fields)
        return context

    def stored_session(self) -> Session:
        """A copy as ADK's session service would give it: with only those writes that an event has carried."""
        state = {**self.values.get(STATE, {}), **(self._shared or {}), **self.live.committed}
        lasting = copy.deepcopy({key: value for key, value in state.items() if not is_temporary(key)})
        return self.session.model_copy(update={"state": lasting, "events": list(self.session.events)})

    async def add(self, event: Event) -> Event:
        """Takes an event as ADK's runner does: through the plugins, and into the session."""
        changed = await self.project.plugins.run_on_event_callback(
            invocation_context=self._context, event=event
        )
        if changed is not None:
            names = changed.model_fields_set - {"id", "invocation_id", "timestamp"}
            author = changed.author or event.author
            event = event.model_copy(
                update={name: getattr(changed, name) for name in names} | {"author": author}
            )
        if not event.partial:
            event = self.append(event)
            if event.author != "user" and (text := answer_in(event)):
                self.say(text, event.author, event.id)
        return event

    async def put(self, item: tuple[Event | None, asyncio.Event | None]) -> None:
        """ADK's nodes take the step for their queue of events."""
        event, processed = item
        if event is not None:
            await self.add(event)
        if processed is not None:
            processed.set()

    def append(self, event: Event) -> Event:
        if event.id in self.live.events:  # Code may yield one event twice, or give several the same id.
            event = event.model_copy(update={"id": Event.new_id()})
        self.on_event(event)
        delta = event.actions.state_delta
        self._commit(delta, event.branch)
        event.actions.state_delta = {key: value for key, value in delta.items() if not is_temporary(key)}
        self.live.events[event.id] = event
        self.session.events.append(event)
        self.added.append(event)
        if event.error_message:
            notify(f'"{event.author}" reported an error: {event.error_message}')
        return event

    def _commit(self, delta: Mapping[str, Any], branch: str | None) -> None:
        for key, value in delta.items():
            self.live.committed[key] = as_json(self.live.state.commit(key, value, branch))
            self._written[key] = None
            if not (is_temporary(key) or _is_plain(value)):
                notify(
                    f'"{key}" holds a {type(value).__name__}. After a pause or in a later turn it is JSON.'
                )

    def say(self, text: str, agent: str, id: str) -> None:
        """Adds an answer to the graph's `messages`."""
        self.said.append(AIMessage(self.frame.run.redact(text), name=agent, id=id))

    def wait_for(self, work: Awaitable[None]) -> None:
        future = submit_user_code(work, self.frame.loop)
        try:
            try:
                self.frame.finishes(future, None)
            except GraphDrained:
                if not wait([future], self.grace).done:
                    raise
            future.result()
        finally:
            for each in (future, *self.tool_calls):
                each.cancel()

    def update(self) -> dict[str, Any]:
        order = {ORDER: time.monotonic_ns()} if self.in_branch else {}
        written = {key: self.live.committed[key] for key in self._written}
        lasting = {key: value for key, value in written.items() if not is_temporary(key)}
        for key, value in lasting.items():
            if self._store is not None and (namespace := self._namespace(key)):
                self._store.put(namespace, key, {"value": value}, index=False)
        held = self.values.get(STATE, {})
        held = {key: value for key, value in held.items() if key in self.live.state and not is_temporary(key)}
        lasting = {**(self._shared or {}), **lasting}
        unsaved = self._unsaved(written, held | lasting)
        if self._shared is not None:  # A new turn. A `temp:` key that came with it is not to last.
            unsaved = {REPLACE: True, **unsaved}
            if len(held) < len(self.values.get(STATE, {})):
                lasting = {REPLACE: True, **held, **lasting}
        run = self.frame.run
        update = {
            "messages": self.said,
            STATE: lasting and lasting | order,
            UNSAVED: unsaved and unsaved | order,
            EVENTS: [redacted(event_data(event, run.files)) for event in self.added],
            ARTIFACTS: self.artifacts.added,
            REQUESTS: self.requests,
        }
        turn = {"spent": [run.spent, run.cost], **order, **self.writes.pop(TURN, {})}
        return {name: value for name, value in update.items() if value} | {TURN: turn} | self.writes

    def _unsaved(self, written: dict[str, Any], lasting: dict[str, Any]) -> dict[str, Any]:
        before = self.values.get(UNSAVED, {})
        # Beside other nodes, a change that no event of ours made may be one of theirs, and unfinished.
        now = written if self.in_branch else as_json(self.live.state)
        held = {**lasting, **before}
        return {key: value for key, value in now.items() if key not in held or held[key] != value}

    def load_shared_keys(self) -> None:
        """As a turn starts: the `user:` and `app:` keys, which other conversations may have written."""
        self._shared = self._stored_keys(State.APP_PREFIX) | self._stored_keys(State.USER_PREFIX)
        self.live.state.update(copy.deepcopy(self._shared))

    def _stored_keys(self, prefix: str) -> dict[str, Any]:
        items = self._store.search(self._namespace(prefix), limit=_MOST_SHARED_KEYS) if self._store else ()
        return {item.key: item.value["value"] for item in items}

    def _namespace(self, key: str) -> tuple[str, ...]:
        # The last part keeps a search for one app from finding another whose name begins alike.
        app = ("adk", quote(self.project.app.name, safe="").replace(".", "%2E"), "state")
        if key.startswith(State.USER_PREFIX):
            return (*user_namespace(self.frame.run.options.user), *app)
        return ("graphtroupe", *app) if key.startswith(State.APP_PREFIX) else ()


class _Sessions(InMemorySessionService):
    """For code that reaches for `ctx.session_service`. Other sessions that it makes last for the node."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step

    async def get_session(self, *, session_id: str, **rest: Any) -> Session | None:
        if session_id == self._step.session.id:
            return self._step.stored_session()
        other: Session | None = await super().get_session(session_id=session_id, **rest)
        return other

    async def append_event(self, session: Session, event: Event) -> Event:
        if session.id != self._step.session.id:
            return await super().append_event(session, event)
        if not event.partial:
            event = self._step.append(event)
            if session.events is not self._step.session.events:  # It is a copy that `get_session` gave.
                session.events.append(event)
                session.state.update(event.actions.state_delta)
        return event


def is_temporary(key: str) -> bool:
    return key.startswith(State.TEMP_PREFIX)


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(part) for key, part in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)


def shown_keys(delta: Mapping[str, Any]) -> dict[str, Any]:
    return {key: as_json(value) for key, value in delta.items() if not is_temporary(key)}


def text_in(event: Event) -> str:
    parts = (event.content and event.content.parts) or ()
    return "".join(part.text for part in parts if part.text and not part.thought)


def answer_in(event: Event) -> str:
    return text_in(event) if event.is_final_response() and not event.get_function_calls() else ""


def event_data(event: Event, store: FileStore | None) -> dict[str, Any]:
    data: dict[str, Any] = event.model_dump(mode="json", exclude_defaults=True, fallback=str) | {
        "id": event.id
    }
    pack(data.get("content") or {}, store)
    return data


def event_from(data: Mapping[str, Any], store: FileStore | None) -> Event:
    data = copy.deepcopy(dict(data))
    unpack(data.get("content") or {}, store)
    return Event.model_validate(data)
