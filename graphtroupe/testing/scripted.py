"""A chat model that answers from a script, and fails when the run and the script disagree."""

import json
import re
import threading
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr
from pydantic_core import to_json

from graphtroupe.errors import RunError

_GREETING = re.compile(r'You are the agent "(.*?)"\.')


class ScriptError(RunError, AssertionError):
    """The run did not follow the script. It is never retried."""


@dataclass(frozen=True)
class _Call:
    name: str
    args: dict[str, Any]


def call(tool: str, /, **args: Any) -> Any:
    """A scripted reply that calls `tool`."""
    return _Call(tool, json.loads(to_json(args)))


@dataclass(frozen=True)
class Request:
    """What a scripted model was asked."""

    agent: str
    """Empty if the system message names none, as when a node calls the chat model itself."""
    system: str
    messages: list[BaseMessage]
    """What follows the system message."""
    tools: list[str]

    @property
    def text(self) -> str:
        """The system text, every message and every tool call, a line each."""
        lines = [self.system]
        for message in self.messages:
            lines.append(str(message.text))
            calls = getattr(message, "tool_calls", ())
            lines += [f"{made['name']}({json.dumps(made['args'], ensure_ascii=False)})" for made in calls]
        return "\n".join(filter(None, lines))


class ScriptedModel(BaseChatModel):
    """`script` maps an agent's name to its replies in order, or to a function of the request.

    A reply is text, JSON-shaped data, a Pydantic object, a `call`, a list of text and calls, an
    `AIMessage`, an exception to raise, or a function of the request that gives one of these.
    The usage it reports counts words.
    """

    _script: dict[str, Any] = PrivateAttr()
    _requests: list[Request] = PrivateAttr(default_factory=list)
    _asked: Counter[str] = PrivateAttr(default_factory=Counter)
    _failures: list[str] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Mapping[str, Any], **fields: Any) -> None:
        super().__init__(**fields)
        if not isinstance(script, Mapping):
            raise TypeError('A script maps names to replies, as in ScriptedModel({"writer": ["Hello."]}).')
        self._script = {agent: _replies(given) for agent, given in script.items()}

    @property
    def requests(self) -> list[Request]:
        """Every request so far, in the order of arrival."""
        return list(self._requests)

    def requests_of(self, agent: str) -> list[Request]:
        """The requests of one agent."""
        return [request for request in self.requests if request.agent == agent]

    def assert_done(self) -> None:
        """Fail if a reply is unused, or if the run hid a failure of the script."""
        problems = list(self._failures)
        for agent, replies in self._script.items():
            if isinstance(replies, list) and (left := replies[self._asked[agent] :]):
                problems.append(
                    f'"{agent}" left {len(left)} of {len(replies)} scripted replies unused, '
                    f"starting with {_short(repr(left[0]))}"
                )
        if problems:
            raise ScriptError("\n".join(problems))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.assert_done()

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        """As on any chat model. The tools' names appear in each request's `tools`."""
        specs = map(convert_to_openai_tool, tools)
        return self.bind(tool_names=[spec["function"]["name"] for spec in specs if "function" in spec])

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, options))])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in _chunks(self._answer(messages, options)):
            yield ChatGenerationChunk(message=chunk)

    def _answer(self, messages: list[BaseMessage], options: Mapping[str, Any]) -> AIMessage:
        led = bool(messages) and messages[0].type == "system"
        system = str(messages[0].text) if led else ""
        named = _GREETING.match(system)
        request = Request(
            named[1] if named else "", system, list(messages[led:]), list(options.get("tool_names", ()))
        )
        reply = self._next(request)
        while callable(reply) and not isinstance(reply, type | str):  # `message.text` can be called.
            try:
                reply = reply(request)
            except AssertionError as error:
                raise self._fail(
                    f'An assertion in the script of "{request.agent}" failed: {error}'
                ) from error
        if isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException)):
            raise reply
        message = _message(reply)
        asked, said = len(request.text.split()), len(str(message.text).split()) + len(message.tool_calls)
        message.usage_metadata = message.usage_metadata or {
            "input_tokens": asked,
            "output_tokens": said,
            "total_tokens": asked + said,
        }
        return message

    def _next(self, request: Request) -> Any:
        agent = request.agent
        with self._lock:
            self._requests.append(request)
            index = self._asked[agent]
            self._asked[agent] += 1
        if flaw := _flaw(request.messages):
            raise self._fail(f'A provider would refuse the request of "{agent}": {flaw}.')
        last = _short(repr(str(request.messages[-1].text)))
        if agent not in self._script:
            known = ", ".join(f'"{name}"' for name in self._script) or "nobody"
            raise self._fail(f'"{agent}" called the model, but the script has {known}. It was told {last}')
        replies = self._script[agent]
        if not isinstance(replies, list):
            return replies
        if index >= len(replies):
            raise self._fail(
                f'"{agent}" made model call {index + 1}, but its script has only {len(replies)}. '
                f"It was told {last}"
            )
        return replies[index]

    def _fail(self, text: str) -> ScriptError:
        self._failures.append(text)
        return ScriptError(text)


def _replies(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return list(given)
    return given if callable(given) else [given]


def _message(reply: Any) -> AIMessage:
    if isinstance(reply, AIMessage):
        return reply.model_copy(deep=True)  # LangChain writes an id into it.
    parts = reply if isinstance(reply, list) and any(isinstance(p, _Call) for p in reply) else [reply]
    texts = [p if isinstance(p, str) else to_json(p).decode() for p in parts if not isinstance(p, _Call)]
    calls = [
        tool_call(name=part.name, args=json.loads(json.dumps(part.args)), id=f"call_{uuid.uuid4().hex[:12]}")
        for part in parts
        if isinstance(part, _Call)
    ]
    return AIMessage("\n".join(texts), tool_calls=calls)


def _chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    whole = isinstance(message.content, list)
    for word in () if whole else re.findall(r"\s*\S+|\s+", str(message.content)):
        yield AIMessageChunk(content=word, id=message.id)
    calls = [(made["name"], json.dumps(made["args"]), made["id"]) for made in message.tool_calls]
    calls += [(made["name"] or "", made["args"] or "", made["id"]) for made in message.invalid_tool_calls]
    yield AIMessageChunk(
        content=message.content if whole else "",
        id=message.id,
        tool_call_chunks=[
            tool_call_chunk(name=name, args=args, id=id, index=index)
            for index, (name, args, id) in enumerate(calls)
        ],
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
    )


def _flaw(messages: Sequence[BaseMessage]) -> str | None:
    """Why Gemini or OpenAI would refuse these messages, which follow the system message."""
    if not messages:
        return "it has only a system message"
    waiting: list[str | None] = []
    before = "system"
    for message in messages:
        if isinstance(message, ToolMessage):
            if message.tool_call_id not in waiting:
                return f'the tool result "{message.tool_call_id}" answers no open call'
            waiting.remove(message.tool_call_id)
        elif waiting:
            break
        elif message.type == "system":
            return "a system message is not at the start"
        elif isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
            if before not in ("human", "tool"):
                return "a tool call follows neither the user nor a tool result"
            waiting = [made["id"] for made in message.tool_calls]
            waiting += [made["id"] for made in message.invalid_tool_calls]
        elif not message.content:
            return f"a {message.type} message is empty"
        before = message.type
    if waiting:
        return f'the tool call "{waiting[0]}" has no result'
    return "it ends on the model's own words" if before == "ai" else None


def _short(text: str) -> str:
    return text if len(text) <= 200 else text[:200] + "…"
