"""Runs for real, and writes down what came from outside."""

import copy
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.messages import AIMessage
from langchain_core.tools import ToolException
from langgraph.errors import GraphInterrupt
from pydantic import ConfigDict, TypeAdapter

from graphtroupe.common.secrets import hiding, redacted
from graphtroupe.declare.exact import visible
from graphtroupe.declare.options import Tool
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.tool_results import result_data
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.errors import RunError
from graphtroupe.files.results import files_in
from graphtroupe.files.stored import file_from, keep
from graphtroupe.format import FILES
from graphtroupe.models.base import Model
from graphtroupe.runtime.effects import REAL, Ask, Effects, ModelCall, using_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import Writes
from graphtroupe.runtime.run import Run
from graphtroupe.testing import tape
from graphtroupe.testing.tape import Exchange, Failure, Listing, ModelFacts, OfferedTool, Reply, Tape

T = TypeVar("T")


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Save the model and tool exchanges of the runs inside the block, for `replaying`.

    The file is written when the block ends, also after a failure. An earlier one is kept if every
    call failed with no reply.
    """
    file = Path(path).expanduser().resolve()
    tape.check_writable(file)
    recorder, ended = Recorder(), False
    try:
        with using_effects(recorder):
            yield
        ended = True
    finally:
        # A run that never began, or that met a wrong key or a spent quota, must not wipe a good recording.
        made = recorder.tape.exchanges
        unanswered = bool(made) and all(one.failure and not one.replies for one in made)
        if (ended or made) and not (unanswered and file.exists()):
            tape.write(file, recorder.data())


def adapter_for(kind: Any) -> TypeAdapter[list[Any]]:
    """For a list of `kind`, because Pydantic takes no settings for a dataclass itself."""
    return TypeAdapter(list[kind], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class ToolsetUses:
    """Names an agent's toolsets alike in every run, and counts how often each was listed."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], list[Any]] = {}
        self._uses: Counter[tuple[str, str]] = Counter()

    def next(self, agent: str, toolset: Any) -> tuple[str, int]:
        kind = type(toolset).__name__
        seen = self._seen.setdefault((agent, kind), [])
        if not any(one is toolset for one in seen):
            seen.append(toolset)
        name = f"{kind} {next(n for n, one in enumerate(seen, 1) if one is toolset)}"
        self._uses[agent, name] += 1
        return name, self._uses[agent, name]


class Recorder(Effects):
    def __init__(self) -> None:
        self.tape = Tape(format=tape.FORMAT, version=tape.VERSION, today=REAL.today())
        self._runs: set[Run] = set()
        self._models: set[Model] = set()
        self._uses = ToolsetUses()
        self._lock = threading.Lock()

    def today(self) -> str:
        return self.tape.today

    def model(self, frame: Frame, connect: Callable[[], Model]) -> Model:
        model = connect()
        facts = ModelFacts(
            name=model.name,
            vision=model.vision,
            context_tokens=model.context_tokens,
            native=sorted(model.native),
        )
        with self._lock:
            self._models.add(model)
            self.tape.models.setdefault(frame.agent, facts)
        return model

    def reply(self, frame: Frame, call: ModelCall, ask: Ask) -> AIMessage:
        with self._exchange(frame, "model", tape.request_data(call.request)) as exchange:
            if call.receipt:  # Kept all the same, since a replay under plain `invoke` has no receipts.
                exchange.replies, exchange.from_receipt = [Reply.of(call.receipt.reply)], True
                files = call.receipt.reply.additional_kwargs.get(FILES, ())
                read = frame.run.files.read if frame.run.files else None
                exchange.replies[0].files = [keep(file_from(file, read), None) for file in files]
            return ask(replace(call, on_reply=lambda reply: exchange.replies.append(Reply.of(reply))))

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
        request = tape.as_data({"tool": definition.name, "args": args})
        # A replay does not enter the tool, so the calls that it makes itself are left out.
        with self._exchange(frame, "tool", request) as exchange, using_effects(REAL):
            result = run()
            data = result if isinstance(result, str) else result_data(result)
            exchange.result, exchange.typed = tape.as_data(data), not _is_same(result, data)
            exchange.keys, exchange.exits = tape.as_data(visible(dict(writes.keys))), writes.exits
            exchange.files = [keep(file, None) for file in files_in(data)]
            # A figure that is drawn again may differ, and a replay would then not match.
            return data if exchange.files and not typed else result

    def toolset(
        self, frame: Frame, rules: Tool, fetch: Callable[[], list[ToolDefinition]]
    ) -> list[ToolDefinition]:
        definitions = fetch()
        offered = [
            OfferedTool(spec=c.spec, approval=c.approval if isinstance(c.approval, bool) else "rule")
            for c in definitions
        ]
        with self._lock:
            name, use = self._uses.next(frame.agent, rules.tool)
            known = [one for one in self.tape.toolsets if (one.agent, one.toolset) == (frame.agent, name)]
            if known and [tool.spec for tool in known[-1].tools] == [tool.spec for tool in offered]:
                offered = known[-1].tools
            else:
                self.tape.toolsets.append(Listing(agent=frame.agent, toolset=name, since=use, tools=offered))
        return [_watched(definition, tool) for definition, tool in zip(definitions, offered, strict=True)]

    def lookup(self, what: str, kind: type[T], fetch: Callable[[], T]) -> T:
        try:
            value = fetch()
        except ToolException as error:
            self.tape.lookups.setdefault(what, {"error": str(error)})
            raise
        self.tape.lookups[what] = {"value": adapter_for(kind).dump_python([value], mode="json")[0]}
        return value

    def data(self) -> dict[str, Any]:
        with self._lock:
            runs = self._runs or {Run()}
            keys = [key for run in runs for key in run.secrets()]
            keys += [key for model in self._models for key in model.secrets()]
            data = self.tape.model_dump(exclude_defaults=True)
        with hiding(keys):
            return dict(redacted(data))

    @contextmanager
    def _exchange(self, frame: Frame, kind: Any, request: dict[str, Any]) -> Iterator[Exchange]:
        """Keeps the exchange, unless the run was stopped in the middle of it."""
        exchange = Exchange(kind=kind, agent=frame.agent, place=tape.place_of(frame), request=request)
        try:
            yield exchange
        except RunError as error:
            exchange.failure = Failure(kind=type(error).__name__, message=str(error))
            self._keep(frame, exchange)
            raise
        except GraphInterrupt as error:
            exchange.interrupts = [tape.as_data(asked.value) for asked in error.args[0]]
            self._keep(frame, exchange)
            raise
        self._keep(frame, exchange)

    def _keep(self, frame: Frame, exchange: Exchange) -> None:
        with self._lock:
            self._runs.add(frame.run)
            self.tape.exchanges.append(copy.deepcopy(exchange))  # A hook may still edit the reply.


def _watched(definition: ToolDefinition, offered: OfferedTool) -> ToolDefinition:
    """A replay has no toolset to check arguments, so its refusals are kept too."""

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        try:
            return definition.validate(args)
        except (ValueError, TypeError) as error:
            offered.refused = [*offered.refused, (tape.as_data(args), explain(error))]
            raise

    return replace(definition, validate=validate)


def _is_same(value: Any, data: Any) -> bool:
    """Whether the value is plain data already. It follows `data`, which has no cycles."""
    if type(value) is not type(data):
        return False
    if isinstance(data, dict):
        return value.keys() == data.keys() and all(_is_same(value[key], data[key]) for key in data)
    return len(value) == len(data) and all(map(_is_same, value, data)) if isinstance(data, list) else True
