"""Runs one ADK project, with one script, on ADK itself and on our graph, and compares what happened."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

from google import auth, genai
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.registry import LLMRegistry
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.genai import types
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import PrivateAttr, ValidationError
from pydantic_core import to_jsonable_python

from graphtroupe import Session, events
from graphtroupe.declare.template import as_text
from graphtroupe.testing import ScriptedModel, ScriptError

USER = "ada"
TRANSFER = "transfer_to_agent"  # We report it as a transfer. Its result is compared in later requests.
CONFIRM, ASK = "adk_request_confirmation", "adk_request_input"
_NODE_CALL = re.compile(r"-n[0-9a-f]{8}-")  # We show some nodes as tool calls, and ADK does not.
# Lines that either side adds only so that a provider accepts the request.
_FILLER = re.compile(
    r'You are the agent "\w+"\.|Handle the requests as specified in the System Instruction\.'
    r"|Continue processing previous requests as instructed\..*|^Go on\.$"
    r"|Your final answer is only JSON.*"
)


@dataclass
class Case:
    """A project, its model's replies, and what the user does."""

    project: Callable
    """Makes a new root agent, `Workflow` or `App` for each side."""
    script: dict
    turns: tuple = ("first", "second")
    """A text is a message, or the answer if a question waits. True or False answers a confirmation."""
    ordered: bool = True
    """False where branches run at once, so that only each agent's own order is fixed."""
    expect: dict = field(default_factory=dict)
    """Fields of the last `Turn` on ADK, which show that the case reaches its feature."""


@dataclass
class Turn:
    status: str
    reply: str | None
    """The last answer: text, or data if it is JSON."""
    state: dict
    agents: list
    """Who called the model, in order."""
    calls: list
    """The agent, name, arguments and result of each tool call."""
    shown: list
    """The instruction, contents, tools and settings of each request."""
    files: dict
    waiting: list
    """The questions' texts, or the tools that need confirming."""
    error: str | None = field(default=None, compare=False)


def compare(case):
    """Fail unless both sides do the same. Gives the turns."""
    theirs, ours = on_adk(case), on_graphtroupe(case)
    assert_same(theirs, ours)
    return ours


def assert_same(theirs, ours):
    for number, (adk, we) in enumerate(zip(theirs, ours, strict=True), 1):
        for name in ("status", "agents", "calls", "shown", "state", "reply", "files", "waiting"):
            wanted, got = getattr(adk, name), getattr(we, name)
            if name == "shown" and len(wanted) == len(got):
                wanted, got = next((p for p in zip(wanted, got, strict=True) if p[0] != p[1]), (None, None))
            assert got == wanted, (
                f"Turn {number} differs in {name}.\nADK:  {wanted}\nOurs: {got}\n"
                f"Errors: {adk.error!r} on ADK, {we.error!r} on ours"
            )
        assert (adk.error or "") in (we.error or ""), f"ADK failed with {adk.error!r}, we with {we.error!r}"


class Script(ScriptedModel):
    """Also keeps the settings of each request."""

    _shown: list = PrivateAttr(default_factory=list)

    def _answer(self, messages, options):
        system = str(messages[0].text)
        self._shown.append(
            {
                "agent": system.split('"')[1],
                "instruction": _plain(system),
                "contents": [line for message in messages[1:] for line in _lines(message)],
                "tools": sorted(options.get("tool_names", ())),
                "settings": {
                    k: options[k] for k in ("temperature", "max_tokens") if options.get(k) is not None
                },
            }
        )
        return super()._answer(messages, options)

    def add(self, agent, reply):
        self._script.setdefault(agent, []).append(reply)

    def take(self):
        shown, self._shown = self._shown, []
        return shown


def _plain(text):
    return " ".join(_FILLER.sub("", text).split())


def _data(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text


def _lines(message):
    """One line for each piece, however the pieces are grouped into messages."""
    if isinstance(message, ToolMessage):
        return [f"result: {json.dumps(_data(str(message.text)), sort_keys=True)}"]
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = [block if isinstance(block, str) else block.get("text", "<file>") for block in blocks]
    lines = [
        f"{message.type}: {_plain(line)}" for text in texts for line in text.splitlines() if _plain(line)
    ]
    calls = getattr(message, "tool_calls", ())
    return lines + [f"call: {made['name']} {json.dumps(made['args'], sort_keys=True)}" for made in calls]


def _turn(case, script, *, status, reply, state, calls, **rest):
    shown = script.take()
    calls = to_jsonable_python(calls)
    if not case.ordered:
        shown = sorted(({**one, "contents": sorted(one["contents"])} for one in shown), key=repr)
        calls.sort(key=repr)
    return Turn(
        status=status,
        reply=_data(reply) if status == "done" and reply else None,
        state=to_jsonable_python(state),
        agents=[one["agent"] for one in shown],
        calls=calls,
        shown=shown,
        **rest,
    )


@contextmanager
def no_google():
    """ADK would otherwise make a client for Google's address, and look for cloud credentials."""
    refuse = mock.Mock(side_effect=AssertionError("Something tried to reach Google."))
    with mock.patch.object(genai.Client, "__init__", refuse), mock.patch.object(auth, "default", refuse):
        yield
    refuse.assert_not_called()


# Our side


def on_graphtroupe(case):
    from graphtroupe.adk import from_adk

    with no_google(), Script(case.script) as script:
        session = Session(from_adk(case.project()), model=script, user=USER)
        return [_our_turn(case, script, session, said) for said in case.turns]


def _our_turn(case, script, session, said):
    seen = []
    if isinstance(said, bool):
        result = session.resume(approve=said, on_event=seen.append)
    else:
        result = session.send(said, on_event=seen.append)
    args = {e.call: e.args for e in session.events() if isinstance(e, events.ToolStarted)}
    ended = [e for e in seen if isinstance(e, events.ToolFinished) and e.result]
    ended = [e for e in ended if not _NODE_CALL.search(e.call)]
    order = list(args)
    ended.sort(key=lambda event: order.index(event.call))
    return _turn(
        case,
        script,
        status=result.status,
        reply=result.reply,
        state=result.state,
        calls=[[e.agent, e.name, args[e.call], _data(e.result)] for e in ended],
        files={name: file.data for name, file in result.files.items()},
        waiting=[result.question] if result.question else [waiting.name for waiting in result.approvals],
        error=result.error,
    )


# ADK's side


class ScriptedLlm(BaseLlm):
    script: Script

    async def generate_content_async(self, llm_request, stream=False):
        self._maybe_append_user_content(llm_request)  # As ADK's own models do.
        config = llm_request.config
        system = f'You are the agent "{config.labels["adk_agent_name"]}". {config.system_instruction or ""}'
        reply = self.script.invoke(
            [SystemMessage(system), *_messages(llm_request.contents)],
            tool_names=[f.name for tool in config.tools or () for f in tool.function_declarations or ()],
            temperature=config.temperature,
            max_tokens=config.max_output_tokens,
        )
        parts = [types.Part(text=str(reply.text))] if reply.text else []
        parts += [types.Part.from_function_call(name=c["name"], args=c["args"]) for c in reply.tool_calls]
        yield LlmResponse(content=types.Content(role="model", parts=parts))


def _messages(contents):
    for content in contents:
        parts = content.parts or ()
        text = "\n".join(part.text or "<file>" for part in parts if part.text or part.inline_data)
        made = [part.function_call for part in parts if part.function_call]
        for result in (part.function_response for part in parts if part.function_response):
            yield ToolMessage(json.dumps(to_jsonable_python(result.response)), tool_call_id=result.name)
        if content.role == "model":
            yield AIMessage(
                text, tool_calls=[{"name": c.name, "args": c.args or {}, "id": c.name} for c in made]
            )
        elif text:
            yield HumanMessage(text)


class _Calls(BasePlugin):
    """A plugin, because the runner's own events leave out what happens inside an `AgentTool`."""

    def __init__(self):
        super().__init__("differential")
        self.made, self.results = {}, {}

    async def on_event_callback(self, *, invocation_context, event):
        for made in event.get_function_calls():
            if not _gives_task(invocation_context.agent, made):
                self.made[made.id] = [event.author, made.name, made.args or {}]
        for result in event.get_function_responses():
            if result.id not in event.actions.requested_tool_confirmations:
                self.results[result.id] = result.response

    def take(self):
        results, self.results = self.results, {}
        return [
            [*made, results[id]] for id, made in self.made.items() if id in results and made[1] != TRANSFER
        ]


def _gives_task(agent, made):
    """We report that as a transfer, too."""
    taker = hasattr(agent, "root_agent") and agent.root_agent.find_agent(made.name)
    return getattr(taker, "mode", None) == "task"


def on_adk(case, llm=ScriptedLlm):
    with no_google(), Script(case.script) as script:
        scripted = staticmethod(lambda model: llm(model=model, script=script))
        with mock.patch.object(LLMRegistry, "new_llm", scripted):
            return asyncio.run(_adk_turns(case, script))


async def _adk_turns(case, script):
    app, calls = case.project(), _Calls()
    if not isinstance(app, App):
        app = App(name=app.name, root_agent=app)
    app.plugins.insert(0, calls)
    turns, waiting, files = [], [], {}
    async with InMemoryRunner(app=app) as runner:
        session = await runner.session_service.create_session(app_name=app.name, user_id=USER)
        where = {"user_id": USER, "session_id": session.id}
        for said in case.turns:
            message, answered = _message(said, waiting)
            if not answered:
                reply, files = None, {}
            waiting, error = [made for made in waiting if made not in answered], None
            try:
                async for event in runner.run_async(**where, new_message=message):
                    reply = _answer(event) or reply
                    asked = [made for made in event.get_function_calls() if made.name in (CONFIRM, ASK)]
                    waiting += [made for made in asked if made.id not in {old.id for old in waiting}]
                    for name in event.actions.artifact_delta:
                        part = await runner.artifact_service.load_artifact(
                            app_name=app.name, filename=name, **where
                        )
                        files[name] = part.inline_data.data if part.inline_data else part.text.encode()
            except ScriptError:
                raise
            except Exception as raised:
                is_invalid = isinstance(raised, ValidationError)
                error = raised.errors()[0]["msg"] if is_invalid else str(raised).partition("\n")[0]
            stored = await runner.session_service.get_session(app_name=app.name, **where)
            turns.append(
                _turn(
                    case,
                    script,
                    status="failed" if error is not None else "paused" if waiting else "done",
                    reply=reply,
                    state=stored.state,
                    calls=calls.take(),
                    files=dict(files),
                    waiting=_waiting(waiting),
                    error=error,
                )
            )
    return turns


def _confirmed_tool(made):
    if made.name == CONFIRM:
        return made.args["originalFunctionCall"]["name"]
    return made.args["payload"]["tool_name"] if made.id.startswith("wf_tool_confirmation") else None


def _waiting(waiting):
    """We put one question at a time, and all confirmations at once."""
    questions = [_question(made.args) for made in waiting if not _confirmed_tool(made)]
    return questions[:1] or [_confirmed_tool(made) for made in waiting]


def _question(args):
    """ADK leaves it to its client to show the payload."""
    payload = "" if args.get("payload") is None else f"\n{as_text(to_jsonable_python(args['payload']))}"
    return args["message"] + payload


def _message(said, waiting):
    """What ADK's client would send, and the waiting calls that it answers."""
    if isinstance(said, bool):
        answered, response = [made for made in waiting if _confirmed_tool(made)], {"confirmed": said}
    else:
        answered = [made for made in waiting if not _confirmed_tool(made)][:1]
        response = _data(said) if isinstance(_data(said), dict) else {"result": said}
    responses = [types.FunctionResponse(id=made.id, name=made.name, response=response) for made in answered]
    parts = [types.Part(function_response=one) for one in responses] or [types.Part(text=said)]
    return types.Content(role="user", parts=parts), answered


def _answer(event):
    """An event's final text, or else the output that it gives for the whole workflow."""
    parts = (event.content.parts or ()) if event.content and event.is_final_response() else ()
    text = "".join(part.text for part in parts if part.text and not part.thought)
    if text or event.output is None or all("/" in path for path in event.node_info.output_for or ()):
        return text
    return event.output if isinstance(event.output, str) else json.dumps(to_jsonable_python(event.output))
