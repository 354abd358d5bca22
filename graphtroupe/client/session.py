"""A conversation on a server, with the methods of `Session` that the front ends use."""

import base64
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, messages_from_dict
from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from graphtroupe.client.connection import Connection
from graphtroupe.client.follow import Follower
from graphtroupe.client.wire import CONTENT_FIELD, ID_FIELD, NEW_TURN_FIELD, result_from_json
from graphtroupe.common.forking import reset_after_fork
from graphtroupe.errors import BusyError, GraphtroupeError, UsageError
from graphtroupe.events import Event
from graphtroupe.files.file import File
from graphtroupe.runtime.threads import submit
from graphtroupe.sessions import archive, handles, pauses, questions
from graphtroupe.sessions.handles import RunHandle
from graphtroupe.sessions.journal import OnEvent, last_events, parsed
from graphtroupe.sessions.message import read_message
from graphtroupe.sessions.message_ids import MessageId
from graphtroupe.sessions.origin import fork_title
from graphtroupe.sessions.result import Result, by_name
from graphtroupe.sessions.steps import ForkPoint
from graphtroupe.sessions.thread import MAX_NAME_CHARS
from graphtroupe.sessions.timeline import fold

_STOPPED_IN_QUEUE = "The run was stopped while it waited in the server's queue. Nothing was stored."


class RemoteSession:
    def __init__(self, connection: Connection, graph: str, thread: str | None = None) -> None:
        self.thread = uuid.uuid4().hex[:12] if thread is None else thread
        fits = self.thread.strip(" .") and self.thread.isprintable() and len(self.thread) <= MAX_NAME_CHARS
        if not fits or "/" in self.thread:
            raise UsageError(
                f"On a server, a thread id is text of 1 to {MAX_NAME_CHARS} characters, with no /."
            )
        self._connection, self._graph = connection, graph
        self._running: set[Follower] = set()
        reset_after_fork(self, lambda session: session._running.clear())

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
        read = read_message(message, attachments, inputs, id)
        given = {**to_jsonable_python(read.inputs), "messages": [{"role": "user", "content": read.content}]}
        return self._run(lambda: self._sending(given, read.id, new_turn), on_event, read.id)

    def resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        return self._run(lambda: self._resuming(pauses.Answers(approve, args, reason, answers)), on_event)

    def stop(self) -> bool:
        running = list(self._running)
        for follower in running:
            follower.stop()
        return bool(running)

    @property
    def busy(self) -> bool:
        return bool(self._running or self._call("busy"))

    def history(self) -> list[BaseMessage]:
        row = self._call("find")
        stored = self._state()["values"].get("messages", ()) if row else ()
        messages = messages_from_dict([{"type": message["type"], "data": message} for message in stored])
        is_open = row and row["status"] != "done"
        return [*messages, *questions.missing_from(messages, self.events() if is_open else ())]

    def events(self, turn: int | None = None) -> list[Event]:
        return parsed(self._call("events", turn=turn))

    def result(self, turn: int | None = None) -> Result | None:
        data = self._call("result", **_given(turn=turn))
        return result_from_json(data, self._read_file) if data else None

    def files(self, turn: int | None = None) -> dict[str, File]:
        """The files that a turn produced, by name. By default, the last turn's."""
        return by_name(fold(self.events(turn)).files(), self._read_file)

    def request(self, call: str, turn: int | None = None, attempt: int | None = None) -> list[dict[str, Any]]:
        return list(self._call("request", call=call, turn=turn, **_given(attempt=attempt)))

    def steps(self, turn: int | None = None) -> list[ForkPoint]:
        return [ForkPoint(**point) for point in self._call("steps", turn=turn)]

    def fork(
        self, edits: Mapping[str, Any], *, at: str | None = None, thread: str | None = None
    ) -> "RemoteSession":
        fork = RemoteSession(self._connection, self._graph, thread)
        title = fork_title(self._row()["title"], edits)
        try:
            with self._connection.sdk() as sdk:
                sdk.threads.create(
                    thread_id=fork.thread, graph_id=self._graph, metadata={"thread_name": title}
                )
        except BusyError:
            raise UsageError(
                f'The thread "{fork.thread}" exists already. Give the fork another id.'
            ) from None
        try:
            self._call("fork", into=fork.thread, edits=to_jsonable_python(edits), at=at)
        except GraphtroupeError:
            with suppress(GraphtroupeError), self._connection.sdk() as sdk:
                sdk.threads.delete(fork.thread)
            raise
        return fork

    def export(self, format: archive.Format = "json") -> str:
        return str(self._call("export", format=format))

    def delete(self) -> None:
        if self.busy:
            raise BusyError(f'The thread "{self.thread}" is busy with a run. Wait for it or stop it first.')
        if self._call("find"):
            with self._connection.sdk() as sdk:
                sdk.threads.delete(self.thread)

    def _sending(self, given: dict[str, Any], message_id: MessageId | None, new_turn: bool) -> dict[str, Any]:
        try:
            with self._connection.sdk() as sdk:
                sdk.threads.create(thread_id=self.thread, if_exists="do_nothing")
        except BusyError:
            raise UsageError(
                f'The thread "{self.thread}" belongs to another user. Use another thread.'
            ) from None
        context = {ID_FIELD: message_id.id, CONTENT_FIELD: message_id.content} if message_id else {}
        return {"input": given, "context": context | ({NEW_TURN_FIELD: True} if new_turn else {})}

    def _repeat(self, message_id: MessageId | None, follower: Follower) -> Result | None:
        """The turn that the message went to, if it was sent before. Asking starts no run."""
        found = self._call("repeat", graph=self._graph, **vars(message_id)) if message_id else None
        if not found:
            return None
        for event in parsed(found["events"]):
            follower.tell(event)
        return result_from_json(found["result"], self._read_file)

    def _resuming(self, answers: pauses.Answers) -> dict[str, Any] | Result:
        status = self._row()["status"]
        interrupts = [Interrupt(each["value"], each["id"]) for each in self._state()["interrupts"]]
        # An edit that removes a waiting node hides its question. With no answer, the server names the edit.
        hidden = status == "paused" and (last := self.result()) and len(last.approvals) > len(interrupts)
        values = {} if hidden else pauses.resume_values(interrupts, answers, self.events())
        if status == "done" and (result := self.result()):
            return result
        return {"command": {"resume": values}} if values else {"checkpoint": {"checkpoint_ns": ""}}

    def _run(
        self,
        prepare: Callable[[], dict[str, Any] | Result],
        on_event: OnEvent | None,
        message_id: MessageId | None = None,
    ) -> Result:
        follower = Follower(self._connection, self.thread, on_event)
        self._running.add(follower)

        def work() -> Result:
            try:
                request = self._repeat(message_id, follower) or prepare()
                if isinstance(request, Result):
                    return request
                error = follower.run(self._graph, request)
            finally:
                self._running.discard(follower)
            if not follower.began:
                if repeat := self._repeat(message_id, follower):  # Another client was quicker.
                    return repeat
                raise error or UsageError(_STOPPED_IN_QUEUE)
            result = self.result() or Result(status="failed", thread=self.thread)
            if error:  # Also when the server had no way to store how it ended.
                result = replace(
                    result, status="failed", reply=None, error=str(error), exception=error, approvals=[]
                )
            for event in last_events(result):
                follower.tell(event)
            return result

        return handles.result_of(RunHandle(submit(work), follower.stop))

    def _read_file(self, sha256: str) -> bytes | None:
        data = self._call("file", sha256=sha256)
        return None if data is None else base64.b64decode(data)

    def _row(self) -> dict[str, Any]:
        if row := self._call("find"):
            return dict(row)
        raise no_conversation(self.thread, self._connection)

    def _state(self) -> Any:
        with self._connection.sdk() as sdk:
            return sdk.threads.get_state(self.thread)

    def _call(self, route: str, **arguments: Any) -> Any:
        return self._connection.call(route, thread=self.thread, **arguments)


def _given(**arguments: Any) -> dict[str, Any]:
    """A server of release 0.1.0 refuses the arguments that it does not know, even as None."""
    return {name: value for name, value in arguments.items() if value is not None}


def no_conversation(thread: str, connection: Connection) -> UsageError:
    return UsageError(f'You have no conversation "{thread}" on {connection.url}. Check the thread id.')
