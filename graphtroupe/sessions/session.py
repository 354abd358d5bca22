"""A stored conversation with a graph."""

import asyncio
import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from graphtroupe.common.forking import reset_after_fork
from graphtroupe.common.secrets import hiding, redacted, secrets_among
from graphtroupe.declare.graphs import as_graph
from graphtroupe.errors import UsageError
from graphtroupe.events import Event
from graphtroupe.files.blocks import with_bytes
from graphtroupe.files.file import File
from graphtroupe.runtime.run import Run, RunOptions, deps_in, limits_in
from graphtroupe.runtime.threads import submit
from graphtroupe.sessions import archive, forks, handles, journal, pruning, questions, requests
from graphtroupe.sessions.admission import check_graph
from graphtroupe.sessions.handles import RunHandle
from graphtroupe.sessions.journal import OnEvent
from graphtroupe.sessions.local import LocalHost
from graphtroupe.sessions.message import read_message
from graphtroupe.sessions.pauses import Answers
from graphtroupe.sessions.plan import Request
from graphtroupe.sessions.reply_text import ReplyText
from graphtroupe.sessions.result import Result, by_name
from graphtroupe.sessions.steps import ForkPoint, steps_of
from graphtroupe.sessions.streams import AsyncStream, Stream
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.sessions.timeline import fold
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import Conversation
from graphtroupe.tracing.callbacks import checked_config
from graphtroupe.wiring import wiring_of


class Session:
    """Runs a graph turn by turn, and stores every step, so that no turn is lost.

    A turn that fails, pauses or is stopped returns a `Result` that says so. What is refused before
    any work raises: `UsageError`, `BusyError` or `StorageError`.

    Args:
        graph: From `build`, or any LangGraph graph with `messages`.
        thread: Names the conversation. By default, a new one.
        model: A spec or a chat model, for agents that have none of their own.
        api_key: For that model, in place of the one in the settings. It is never stored.
        user: Whose conversation and `user:` keys these are. None opens anyone's thread, and "" only
            one that has no user.
        deps: Any object, such as a database client. Code gets it as `context.deps`. It is never stored.
        context: LangGraph's run context, for a hand-written graph that has one. For a built graph, the
            limits of each turn: `max_model_calls` and `max_cost`.
        config: LangChain's `callbacks`, `tags`, `metadata` and `run_name`, for every run.
    """

    def __init__(
        self,
        graph: Any,
        thread: str | None = None,
        *,
        model: Any = None,
        api_key: str | None = None,
        user: str | None = None,
        deps: Any = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> None:
        compiled = as_graph(graph)
        if compiled is None or "messages" not in compiled.channels:
            raise UsageError(
                f"A Session takes a graph with `messages`, such as build(...) gives, not {graph!r}."
            )
        self.thread = uuid.uuid4().hex[:12] if thread is None else thread
        self._model, self._api_key, self._context = model, api_key, context
        self._config = checked_config(config)
        limits = (
            limits_in(context)
            if compiled.context_schema is RunOptions or wiring_of(compiled)
            else RunOptions()
        )
        self._options = limits.model_copy(update={"deps": deps_in(context) if deps is None else deps})
        self._target: str | None = None  # Set by the front ends, so that `resume` can load the graph.
        store = open_store(load_settings())
        own = compiled.checkpointer if isinstance(compiled.checkpointer, BaseCheckpointSaver) else None
        storage = {"checkpointer": own or store.checkpointer, "store": compiled.store or store.memory}
        self._stored = StoredThread(compiled.copy(storage), store, self.thread, user)
        self._running: set[LocalHost] = set()
        reset_after_fork(self, lambda session: session._running.clear())

    @staticmethod
    def conversations(
        user: str | None = None,
        *,
        graph: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Conversation]:
        """The stored conversations, newest first. By default all of them, of every user and graph.

        Args:
            graph: A graph's name.
            search: Words that were all said in the conversation, in any turn and in any case.
            limit: The most to give.
            offset: How many to pass over first.
        """
        return archive.conversations(user, graph=graph, search=search, limit=limit, offset=offset)

    @staticmethod
    def prune(
        action: pruning.Action,
        *,
        older_than: timedelta | str | None = None,
        user: str | None = None,
        graph: str | None = None,
        all: bool = False,
        with_keys: bool = False,
        vacuum: bool = True,
        dry_run: bool = False,
    ) -> pruning.Pruned:
        """Delete or compact the conversations that meet every selector given. At least one is needed.

        Args:
            action: "delete" removes them for good. "compact" drops the inner checkpoints of their
                finished turns, which can then be forked only at their ends.
            older_than: How long they have not been used, as in "30d".
            user: Whose they are.
            graph: A graph's name.
            all: Compact every conversation.
            with_keys: Delete the user's `user:` keys too.
            vacuum: Give the space back to the disk. Running turns wait meanwhile.
            dry_run: Only report what would go.
        """
        selectors: dict[str, Any] = {"older_than": older_than, "user": user, "graph": graph, "all": all}
        return pruning.prune(action, **selectors, with_keys=with_keys, vacuum=vacuum, dry_run=dry_run)

    def send(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        new_turn: bool = False,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Answer the question that waits, or else run a new turn.

        A new turn gives up an unfinished one before it; the answers that it gave stay.

        Args:
            inputs: Values for the keys that `build(inputs=...)` declares.
            on_event: Is called with each event as it happens, on the run's threads.
            id: Makes it safe to send again. A message whose id the thread has had starts nothing, and
                gets its turn as it stands, or `BusyError` while that runs.
            new_turn: Start a new turn even if a question waits.
        """
        return handles.result_of(self._sending(message, attachments, inputs, id, new_turn=new_turn)(on_event))

    async def asend(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        new_turn: bool = False,
        on_event: OnEvent | None = None,
    ) -> Result:
        """The async form of `send`. Cancelling it stops the turn."""
        launch = self._sending(message, attachments, inputs, id, new_turn=new_turn)
        return await handles.aresult_of(launch(on_event, asyncio.get_running_loop()))

    def stream(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        new_turn: bool = False,
    ) -> Stream:
        """Like `send`, but yields the events, or the reply's text. Leaving the loop early stops the turn."""
        return Stream(self._sending(message, attachments, inputs, id, new_turn=new_turn), self._reply_text)

    def astream(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        new_turn: bool = False,
    ) -> AsyncStream:
        """The async form of `stream`."""
        launch = self._sending(message, attachments, inputs, id, new_turn=new_turn)
        return AsyncStream(launch, self._reply_text)

    def resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Finish the last turn, repeating only what was in flight. A finished one is just returned.

        Args:
            approve: The answer for every call that waits and is not in `answers`.
            args: Arguments to change in the one call that is approved.
            reason: Tells the model why a call was rejected.
            answers: By call id: True, False, or `{"approve": ..., "args": ..., "reason": ...}`.
        """
        request = Request(answers=Answers(approve, args, reason, answers))
        return handles.result_of(self._launch(lambda: request, on_event))

    async def aresume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """The async form of `resume`. Cancelling it stops the turn."""
        request = Request(answers=Answers(approve, args, reason, answers))
        return await handles.aresult_of(self._launch(lambda: request, on_event, asyncio.get_running_loop()))

    def stream_resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
    ) -> Stream:
        """Like `resume`, but streamed as by `stream`."""
        request = Request(answers=Answers(approve, args, reason, answers))
        return Stream(functools.partial(self._launch, lambda: request), self._reply_text)

    def astream_resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
    ) -> AsyncStream:
        """The async form of `stream_resume`."""
        request = Request(answers=Answers(approve, args, reason, answers))
        return AsyncStream(functools.partial(self._launch, lambda: request), self._reply_text)

    def stop(self) -> bool:
        """Ask this session's run to stop, from any thread. False if it has none. `resume` goes on later."""
        running = [host for host in list(self._running) if not host.over]
        for host in running:
            host.stop()
        return bool(running)

    @property
    def busy(self) -> bool:
        """Whether a run holds the conversation, in any process."""
        starting = any(not host.over for host in list(self._running))
        return starting or self._stored.store.is_locked(self.thread)

    def history(self) -> list[BaseMessage]:
        """The user's messages and the agents' questions and answers, oldest first."""
        row, messages = self._stored.row(), self._stored.messages()
        messages = [with_bytes(message, self._stored.files.read) for message in messages]
        is_open = row is not None and row.status != "done"
        return [*messages, *questions.missing_from(messages, self.events() if is_open else ())]

    def events(self, turn: int | None = None) -> list[Event]:
        """The stored events of a turn, counted from 1. By default, of the last."""
        return journal.read_to_show(self._stored.store, self.thread, self._stored.turn_number(turn))

    def result(self, turn: int | None = None) -> Result | None:
        """How a turn stands, by default the last. A turn whose process died counts as stopped."""
        return self._stored.result(turn)

    def files(self, turn: int | None = None) -> dict[str, File]:
        """The files that a turn produced, by name. By default, the last turn's."""
        return by_name(fold(self.events(turn)).files(), self._stored.files.read)

    def request(self, call: str, turn: int | None = None, attempt: int | None = None) -> list[dict[str, Any]]:
        """The messages that a model was sent. `call` is a `ModelStarted`'s; `turn` spares a search.

        A call that was made again after a resume has several attempts, from 1. By default, the last.
        """
        return requests.rebuild(self._stored, call, turn, attempt)

    def steps(self, turn: int | None = None) -> list[ForkPoint]:
        """The points at which a turn can be forked, in order. By default, the last turn's."""
        return [step.point for step in steps_of(self._stored, self._stored.turn_number(turn))]

    def fork(
        self, edits: Mapping[str, Any], *, at: str | None = None, thread: str | None = None
    ) -> "Session":
        """A copy of the conversation up to a step, with keys edited. Its `resume` runs what follows.

        Args:
            edits: The keys to change, and their new values.
            at: A `ForkPoint`'s id, or a block's name. By default, the last step that wrote an edited key.
            thread: Names the copy. By default, a new id.
        """
        row = self._stored.row()
        if row is None:
            raise UsageError(f'There is no conversation "{self.thread}" to fork. Check the thread id.')
        check_graph(self._stored, row)
        options = {"model": self._model, "api_key": self._api_key, "context": self._context}
        options |= {"config": self._config, "deps": self._options.deps}
        fork = Session(self._stored.graph, thread, user=self._stored.user, **options)
        fork._target = self._target
        with hiding([*load_settings().secrets(), self._api_key or ""]):
            forks.fork(self._stored, row, fork._stored, redacted(edits), at)
        return fork

    def adopt(self) -> None:
        """Carry the conversation over to this session's graph, after the graph's name has changed."""
        with self._stored.store.lock(self.thread):
            row = self._stored.row()
            if row is None:
                raise UsageError(f'There is no conversation "{self.thread}" to adopt. Check the thread id.')
            name = self._stored.graph.get_name()
            self._stored.store.save(replace(row, graph=name, target=self._target or row.target))

    def export(self, format: archive.Format = "json") -> str:
        """The whole conversation, as "json" or "markdown"."""
        self._stored.row()
        return archive.export(self.thread, format, self._stored.store)

    def delete(self) -> None:
        """Remove the conversation, if there is one. Its user's `user:` keys stay."""
        with self._stored.store.lock(self.thread):
            self._stored.row(even_damaged=True)
            self._stored.saver.delete_thread(self.thread)  # The graph may have a checkpointer of its own.
            self._stored.store.delete(self.thread)

    def _reply_text(self, live: bool) -> ReplyText:
        secrets = secrets_among(Run(api_key=self._api_key).secrets())
        return ReplyText(wiring_of(self._stored.graph) if live else None, secrets)

    def _sending(self, *given: Any, new_turn: bool) -> Callable[..., RunHandle]:
        def read_request() -> Request:  # On the worker, since it reads files.
            message = read_message(*given)
            return Request(message.input, message.id, new_turn=new_turn)

        return functools.partial(self._launch, read_request)

    def _launch(
        self,
        read_request: Callable[[], Request],
        on_event: OnEvent | None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> RunHandle:
        run = Run(self._options.model_copy(update={"stream": on_event is not None}), api_key=self._api_key)
        options = {
            "model": self._model,
            "context": self._context,
            "config": self._config,
            "target": self._target,
        }
        host = LocalHost(self._stored, run, on_event=on_event, loop=loop, **options)
        self._running.add(host)
        future = submit(host.execute, read_request)
        future.add_done_callback(lambda _: self._running.discard(host))
        return RunHandle(future, host.stop)
