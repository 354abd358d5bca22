"""Puts an agent's request together, and takes it to the model through the hooks."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.config import get_config
from pydantic_core import to_json

from graphtroupe.declare.exact import visible
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.options import Generation, history_of
from graphtroupe.declare.template import Template, parts_of
from graphtroupe.errors import StepError
from graphtroupe.events import Notice
from graphtroupe.files.blocks import with_bytes
from graphtroupe.format import Entry, RecapEntry, ResultEntry, message_data
from graphtroupe.langgraph_internals import read_channels
from graphtroupe.models.base import Model
from graphtroupe.models.call import call_model
from graphtroupe.models.faults import ContextOverflow, NoVision
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.nodes import log, recall
from graphtroupe.nodes.context import NodeContext
from graphtroupe.nodes.file_view import READ, FileView, Group, newest_count, reader
from graphtroupe.nodes.history import (
    GO_ON,
    Fitted,
    count_tokens,
    earlier_turns,
    files_for,
    fit,
    greeting,
    joined,
    last_turns,
    opening,
    room_in,
    since,
    summary_messages,
    this_turn,
)
from graphtroupe.nodes.hooks import HookChain, evaluate
from graphtroupe.runtime.frame import Frame, notify

_SHRINK = 0.7  # What is tried next, of a request that the provider found too long.

Show = Callable[[Sequence[BaseMessage]], list[dict[str, Any]]]
"""Gives a request's messages as `ModelStarted` carries them."""


def global_instruction(node: NodeContext) -> str:
    scope = node.scope
    if scope.instruction is not None or scope.wiring.instruction is None:
        return scope.instruction or ""
    return _instruction(node, scope.wiring.instruction, "The global instruction", scope.readable)


def ask_through_hooks(
    frame: Frame, hooks: HookChain, model: Any, request: ModelRequest, show: Show
) -> tuple[AIMessage, bool]:
    """The reply, and whether it is the model's own and not a hook's."""
    if hooks.has("before_model"):
        request = copy.deepcopy(request)  # Its messages are the state's own objects.
        if (given := hooks.before("before_model", request)) is not None:
            return hooks.checked("before_model", _as_reply, given), False
        if hooks.exits:
            return AIMessage(""), False
    reply = call_model(frame, resolve(model, frame), request, show(request.messages))
    final = hooks.after("after_model", result=reply, clean=_as_reply)
    return final, final is reply


class Prompt:
    """The requests of one agent in one node."""

    def __init__(
        self,
        node: NodeContext,
        arguments: Mapping[str, Any],
        tools: list[dict[str, Any]],
        recap: RecapEntry | None,
    ) -> None:
        site, scope = node.site, node.scope
        assert site.reader is not None and site.schema is not None
        self._node, self._agent = node, site.agent
        self._can_shrink, self._refused_size = False, 0

        keys = {**scope.readable, **arguments}
        shared = global_instruction(node)
        own = _instruction(node, site.reader, f'The instruction of "{site.name}"', keys)
        schema = None if site.schema.annotation is str else site.schema.json
        shape = schema and f"Your final answer is only JSON, with this schema: {_compact(schema)}"
        system = "\n".join(part for part in (greeting(site.name), shared, own, shape) if part)
        generation = site.agent.generation or Generation()
        self._blank = ModelRequest(
            [SystemMessage(system)],
            tools,
            schema,
            generation.temperature,
            generation.max_output_tokens,
            thinking=generation.thinking,
            shared_instruction=shared,
        )

        quoted = _quoted(site.reader, keys, own)
        if scope.arguments is None and scope.wiring.instruction:
            quoted |= _quoted(scope.wiring.instruction, keys, shared)
        self._asked = opening(replace(scope, arguments=arguments) if arguments else scope, quoted)
        self.so_far = this_turn(scope, site.name, quoted, system)
        """This turn so far. An agent with no tools node adds its readings of files."""
        made = (file for files in files_for(scope, site.name).values() for file in files)
        self._has_unread = any(not file["media_type"].startswith("image/") for file in made)
        self._history = history_of(site.agent.history if scope.arguments is None else False)
        self._summary, self._earlier = since(recap, scope.earlier)
        self._rounds = recall.recalled(scope.past, site.name) if self._history.tools else []
        self._gone = sorted(recall.tools_in(self._rounds) - {tool["name"] for tool in tools})

    def request(self, corrections: Sequence[BaseMessage]) -> tuple[ModelRequest, Show]:
        """The request, cut to fit the model, and the way to show it in an event."""
        self._view = view = FileView(self._agent.name, self._model)
        self._opening = [view.message(message) for message in self._asked]
        self._groups = view.groups(self.so_far, newest_count(self.so_far))
        self._whole_files: int | None = None
        scope, (fitted, whole) = self._node.scope, self._fit(corrections)
        self._can_shrink = bool(fitted.turns or fitted.groups[:-1] or view.has_text)
        earlier = [*summary_messages(self._summary), *(message for turn in fitted.turns for message in turn)]
        now = joined(
            [*self._opening, *(message for group in fitted.groups for message in group), *corrections]
        )
        if now[-1].type == "ai":
            now.append(HumanMessage(GO_ON))
        marker = {"role": "earlier", "messages": len(scope.earlier), "turns": len(fitted.turns)}
        if self._summary:
            marker |= {"summary": self._summary, "from": len(scope.earlier) - len(self._earlier)}
        if self._rounds:
            marker["calls"] = {"whole": whole, "gone": self._gone}
        if self._whole_files is not None:
            marker["files"] = self._whole_files
        earlier, now = list(map(with_bytes, earlier)), list(map(with_bytes, now))
        known = () if scope.prefix else earlier  # A graph inside a step has messages of its own.
        request = replace(self._blank, messages=[*self._blank.messages, *earlier, *now])
        self.offers_reader = (view.is_partial or self._has_unread) and all(
            t["name"] != READ for t in request.tools
        )
        if self.offers_reader:
            request.tools = [*request.tools, reader(self._model()).spec]
        return request, partial(event_messages, known=known, marker=marker, entries=scope.log)

    def shrink(self, refused: ModelRequest, refusal: NoVision | ContextOverflow) -> bool:
        """Whether the next request will hold less than the one that the provider refused."""
        if isinstance(refusal, NoVision):
            return not self._model().vision  # Otherwise it was the fallback model that refused.
        size = count_tokens(refused.messages)
        if size == self._refused_size or not self._can_shrink:
            return False
        self._model().context_tokens, self._refused_size = int(size * _SHRINK), size
        return True

    def _model(self) -> Model:
        return resolve(self._agent.model, self._node.frame)

    def _turns(self, whole: int, corrections: Sequence[BaseMessage]) -> list[Group]:
        """The earlier turns, with at most `whole` rounds of tool calls in full."""
        if (count := self._history.turns) == 0:
            return []
        now = (message for group in (*self._groups, corrections) for message in group)
        taken = [message.tool_call_id for message in now if isinstance(message, ToolMessage)]
        calls = recall.as_messages(self._rounds, whole, self._gone, taken)
        turns = earlier_turns(last_turns(self._earlier, count), self._agent.name, calls)[-(count or 0) :]
        self._whole_files = newest_count(turns)
        return self._view.groups(turns, self._whole_files)

    def _fit(self, corrections: Sequence[BaseMessage]) -> tuple[Fitted, int]:
        """What fits the model's window, and how many earlier rounds of tool calls are whole in it."""
        rounds = self._rounds
        whole = len(rounds)
        turns = self._turns(whole, corrections)
        can_shrink = turns or len(self._groups) > 1
        if not can_shrink or (context_tokens := self._model().context_tokens) is None:
            return Fitted(turns, self._groups), whole
        tools = HumanMessage(_compact(self._blank.tools))
        summary = summary_messages(self._summary)
        fixed = count_tokens([*self._blank.messages, tools, *summary, *self._opening, *corrections])
        room = room_in(context_tokens, self._blank.max_output_tokens) - fixed
        fitted = fit(turns, self._groups, room)
        # Old results give way before any turn does: first all but the newest turn's, then those too.
        for fewer in (sum(used["turn"] == rounds[-1]["turn"] for used in rounds), 0):
            if fitted.turns_left_out and fewer < whole:
                whole, fitted = fewer, fit(self._turns(fewer, corrections), self._groups, room)
        if whole < len(rounds):
            notify(f'"{self._agent.name}" was shown earlier tool results in short form, to fit its window.')
        counts = ((fitted.turns_left_out, "earlier turn"), (fitted.calls_left_out, "round of tool calls"))
        if left_out := " and ".join(_plural(count, what) for count, what in counts if count):
            text = f'"{self._agent.name}" was not shown the first {left_out}, to fit its context window.'
            if self._node.frame.run.first_time(text):
                self._node.frame.emit(Notice, text=text)
        return fitted, whole


def _instruction(
    node: NodeContext, reader: Template | KeyFunction, what: str, keys: Mapping[str, Any]
) -> str:
    text = evaluate(node, reader, what, keys)
    if not isinstance(text, str):
        raise StepError(f"{what} returned {type(text).__name__}. It must return text.")
    return text


def _quoted(reader: Template | KeyFunction, keys: Mapping[str, Any], text: str) -> set[str]:
    """The keys that an instruction quotes. A function may read a text and use only its length."""
    if isinstance(reader, Template):
        return {part.key for part in parts_of(reader) if not isinstance(part, str) and part.key in keys}
    read = {read.key: visible(keys[read.key]) for read in reader.reads if read.key in keys}
    return {key for key, value in read.items() if not isinstance(value, str) or value.strip() in text}


def _as_reply(value: Any) -> AIMessage:
    if isinstance(value, AIMessage):
        return value
    if isinstance(value, str):
        return AIMessage(value)
    return AIMessage(to_json(value).decode())


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _plural(count: int, what: str) -> str:
    first, space, rest = what.partition(" of ")
    return what if count == 1 else f"{count} {first}s{space}{rest}"


def event_messages(
    messages: Sequence[BaseMessage],
    known: Sequence[BaseMessage],
    marker: dict[str, Any],
    entries: Sequence[Entry] = (),
) -> list[dict[str, Any]]:
    """A request as `ModelStarted` carries it: whole, except for what is stored elsewhere.

    `marker` stands for the `known` messages, if they still follow the system message.
    An item's `role` is "system", "user", "assistant" or "tool". Besides those:
        {"role": "earlier", "messages": n, "turns": k}   the last k of `earlier_turns(messages[:n])`
        {"role": "stored", "first": id, "count": n}      n of the conversation's messages, as they are
    The first has `calls` if the agent was shown earlier tool calls: the arguments of `recall.as_messages`.
    It has `summary` if that text stood for `messages[:from]`, and `files` if only so many were shown.
    A tool result that was sent unchanged has `result`, the id of its `ToolFinished`, for `text`.
    """
    results = {
        entry["call"]: entry["text"] for entry in log.only(entries, ResultEntry) if not entry.get("unseen")
    }
    end = 1 + len(known)
    if known and list(messages[1:end]) == list(known):
        return [
            message_data(messages[0]),
            marker,
            *(message_data(message, results) for message in messages[end:]),
        ]
    return [message_data(message, results) for message in messages]


def stored_among(messages: Sequence[BaseMessage]) -> tuple[Sequence[BaseMessage], dict[str, Any]]:
    """Those at the start that are a run of the graph's `messages`, and the marker that stands for them."""
    try:
        held = read_channels(get_config(), "messages") or ()
    except (RuntimeError, KeyError):  # Outside any graph, or in one without messages.
        held = ()
    first = messages[0].id if messages else None
    if first is None:
        return (), {}
    run = dropwhile(lambda message: getattr(message, "id", None) != first, held)
    same = [mine for mine, _ in takewhile(lambda pair: pair[0] == pair[1], zip(messages, run, strict=False))]
    return same, {"role": "stored", "first": first, "count": len(same)}
