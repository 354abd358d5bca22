"""Runs the graph again, with a recording in place of models, tools and the calendar."""

import copy
import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException
from langgraph.types import interrupt

from graphtroupe.common.secrets import MASK
from graphtroupe.common.strings import map_strings
from graphtroupe.common.versioning import using
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.options import Tool, key_names
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.errors import ContextError, LimitError, ModelError, OutputError, RunError
from graphtroupe.files.results import mention
from graphtroupe.files.stored import file_from
from graphtroupe.models.base import Model, OnText
from graphtroupe.models.faults import ContextOverflow, NoVision
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.effects import Ask, Effects, ModelCall, using_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import Writes
from graphtroupe.runtime.run import BudgetError
from graphtroupe.testing import tape, version_1
from graphtroupe.testing.difference import difference, likeness, lines_of
from graphtroupe.testing.record import ToolsetUses, adapter_for
from graphtroupe.testing.tape import Exchange, Failure, ModelFacts, OfferedTool

T = TypeVar("T")

_FAILURES = (ModelError, OutputError, ContextOverflow, NoVision, LimitError, BudgetError, ContextError)
_AGAIN = "If the change is meant, record it again."


class ReplayError(RunError, AssertionError):
    """The run did not follow the recording."""


@contextmanager
def replaying(path: str | os.PathLike[str]) -> Iterator[None]:
    """Answer the runs inside the block from a recording. No model or tool is called.

    Leaving the block raises `ReplayError` if a request differed, or a recorded one was never made.
    """
    player = _Player(Path(path).expanduser())
    try:
        with using_effects(player), using(player.forms):
            yield
    except Exception:
        # What a test asserts after a changed request is only a symptom, and LangGraph's frames
        # would bury the diff.
        if player.mismatch:
            raise ReplayError(player.mismatch) from None
        raise
    player.assert_done()


class Playback(Model):
    """Gives the replies of one exchange, so that they are judged and counted as they were before."""

    def __init__(self, model: Model, exchange: Exchange) -> None:
        super().__init__(None, f"replay of {model.name}")
        self.vision, self.context_tokens = model.vision, model.context_tokens
        self.native = model.native
        self._replies, self._failure = iter(exchange.replies), exchange.failure

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        if (reply := next(self._replies, None)) is None:
            raise _error(self._failure) if self._failure else ReplayError("A recorded reply is missing.")
        if on_text:
            on_text(reply.text)
        return reply.message()


class _Player(Effects):
    needs_model = False

    def __init__(self, path: Path) -> None:
        self.mismatch: str | None = None
        """The first one. It is kept because the run may go on without a failed branch."""
        self._path, self._tape = path, tape.read(path)
        self.forms = version_1.FORMS if self._tape.version == 1 else {}
        self._unused = {id(exchange): (exchange, _key(exchange.request)) for exchange in self._tape.exchanges}
        self._models = {facts.name: _known(facts) for facts in reversed(self._tape.models.values())}
        self._uses = ToolsetUses()
        self._lock = threading.Lock()

    def today(self) -> str:
        return self._tape.today

    def model(self, frame: Frame, connect: Callable[[], Model]) -> Model:
        facts = self._tape.models.get(frame.agent)
        return self._models[facts.name] if facts else Model(None, "the recording")

    def reply(self, frame: Frame, call: ModelCall, ask: Ask) -> AIMessage:
        exchange = self._take(frame, "model", tape.request_data(call.request))
        # A model that was asked again may have answered otherwise, and later requests rest on that.
        receipt = call.receipt if exchange.from_receipt else None
        try:
            return ask(replace(call, model=Playback(call.model, exchange), receipt=receipt))
        except ModelError as error:
            if isinstance(error, NoVision):
                call.model.vision = False
            if exchange.failure:  # In its own words, with the agent named once.
                raise _error(exchange.failure) from None
            raise

    def result(
        self,
        frame: Frame,
        definition: ToolDefinition,
        args: dict[str, Any],
        run: Callable[[], Any],
        *,
        typed: bool,
        writes: Writes,
    ) -> Any:
        exchange = self._take(frame, "tool", tape.as_data({"tool": definition.name, "args": args}))
        if exchange.failure:
            raise _error(exchange.failure)
        while exchange.interrupts:  # It returns for each earlier question that has its answer.
            interrupt(exchange.interrupts[0])
        for key in (key for key in exchange.keys if key not in definition.writes):
            wrote = f'"{definition.name}" wrote "{key}" in {self._path}'
            raise self._failed(f"{wrote}, and no longer declares it. {_AGAIN}")
        writes.keys, writes.exits = copy.deepcopy(exchange.keys), exchange.exits
        result = with_files(exchange)
        if typed and exchange.typed:  # Only when needed, since a set made anew has another order.
            with suppress(ValueError, TypeError):
                return schema_of(definition.returns).restore(result)
        return result

    def toolset(
        self, frame: Frame, rules: Tool, fetch: Callable[[], list[ToolDefinition]]
    ) -> list[ToolDefinition]:
        with self._lock:
            name, use = self._uses.next(frame.agent, rules.tool)
        for listing in reversed(self._tape.toolsets):
            if (listing.agent, listing.toolset) == (frame.agent, name) and listing.since <= use:
                return [stand_in(tool, rules) for tool in listing.tools]
        raise self._failed(
            f'"{frame.agent}" has a {type(rules.tool).__name__} that is not in {self._path}. {_AGAIN}'
        )

    def lookup(self, what: str, kind: type[T], fetch: Callable[[], T]) -> T:
        found = next((held for key, held in self._tape.lookups.items() if _fits(key, what)), None)
        if not found:
            raise self._failed(f"The run needs {what}, which is not in {self._path}. {_AGAIN}")
        if "error" in found:
            raise ToolException(found["error"])
        value: T = adapter_for(kind).validate_json(json.dumps([found["value"]]))[0]
        return value

    def assert_done(self) -> None:
        if self.mismatch:
            raise ReplayError(self.mismatch)
        if left := [exchange for exchange, _ in self._unused.values()]:
            raise ReplayError(
                f"The run made only {len(self._tape.exchanges) - len(left)} of the "
                f"{len(self._tape.exchanges)} calls in {self._path}. The first one missing is a "
                f'{left[0].kind} call of "{left[0].agent}". {_AGAIN}'
            )

    def _take(self, frame: Frame, kind: str, request: dict[str, Any]) -> Exchange:
        """The exchange is found by its content, so the order of branches does not matter."""
        key, place = _key(request), tape.place_of(frame)
        with self._lock:
            own = [(e, k) for e, k in self._unused.values() if (e.agent, e.kind) == (frame.agent, kind)]
            if same := [exchange for exchange, recorded in own if _fits(recorded, key)]:
                found = next((exchange for exchange in same if exchange.place == place), same[0])
                return self._unused.pop(id(found))[0]
        if own:
            nearest = max((e for e, _ in own), key=lambda e: (e.place == place, likeness(e.request, request)))
            text = f'The {kind} call of "{frame.agent}" differs from the one in {self._path}. {_AGAIN}\n'
            text += difference(nearest.request, request)
        else:
            text = f'"{frame.agent}" made a {kind} call that is not in {self._path}. {_AGAIN}\n'
            text += "\n".join(f"+{line}" for line in lines_of({**request, "tools": []})[-6:])
        raise self._failed(frame.run.redact(text))

    def _failed(self, text: str) -> ReplayError:
        self.mismatch = self.mismatch or text
        return ReplayError(text)


def with_files(exchange: Exchange) -> Any:
    """A copy of the result, with each file where the tool had put it."""
    files: dict[str, list[Any]] = {}
    for file in map(file_from, exchange.files):
        files.setdefault(mention(file), []).append(file)

    def restored(text: str) -> Any:
        alike = files.get(text, [text])
        return alike.pop(0) if len(alike) > 1 else alike[0]

    return map_strings(exchange.result, restored)


def _key(request: dict[str, Any]) -> str:
    """Without the indents of tools' descriptions, which Python strips from docstrings since 3.13."""
    tools = [
        {**tool, "description": re.sub(r"\n[ \t]+", "\n", tool.get("description", ""))}
        for tool in request.get("tools", ())
    ]
    return json.dumps({**request, "tools": tools}, ensure_ascii=False, sort_keys=True)


def _fits(recorded: str, now: str) -> bool:
    """A key that was taken out of the recording stands for any key."""
    if recorded == now or MASK not in recorded:
        return recorded == now
    return bool(re.fullmatch(r'[^\s"]+'.join(map(re.escape, recorded.split(MASK))), now))


def _known(facts: ModelFacts) -> Model:
    model = Model(None, facts.name)
    model.vision, model.context_tokens = facts.vision, facts.context_tokens
    model.native = frozenset(facts.native)
    return model


def _error(failure: Failure) -> RunError:
    return next((kind for kind in _FAILURES if kind.__name__ == failure.kind), RunError)(failure.message)


def stand_in(tool: OfferedTool, rules: Tool) -> ToolDefinition:
    def validate(args: dict[str, Any]) -> dict[str, Any]:
        for refused, reason in tool.refused:
            if args == refused:
                raise ValueError(reason)
        return args

    def never_called(*_: Any) -> NoReturn:
        raise AssertionError("A replay runs no tool.")

    own_rule = KeyFunction(rules.approval) if callable(rules.approval) and tool.approval == "rule" else None
    approval = own_rule or bool(tool.approval)
    return ToolDefinition(tool.spec, validate, never_called, approval, writes=key_names(rules.writes))
