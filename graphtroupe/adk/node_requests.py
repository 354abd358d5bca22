"""What a `Workflow`'s node asks of the user: a `RequestInput` is a question, a confirmation an approval."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from google.adk.events import Event
from google.genai import types
from pydantic import create_model

from graphtroupe.adk import workflow_internals as internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.contents import user_content
from graphtroupe.adk.schedule import Run
from graphtroupe.adk.step import Step, answer_in, as_json
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.errors import StepError
from graphtroupe.format import Call
from graphtroupe.nodes.approval import Approval
from graphtroupe.nodes.ask import ask
from graphtroupe.nodes.questions import messages_of

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


async def answered(activation: Activation, run: Run, path: str) -> AbstractContextManager[None]:
    """Pauses if the node waits for the user. It is then to run inside what this gives."""
    step = activation.step

    def is_own(event: Event) -> bool:
        return f"{event.node_info.path}/".startswith(f"{path}/")

    if run["status"] == "talking":
        said = (answer_in(event) for event in reversed(step.session.events) if event.node_info.path == path)
        await in_worker(_ask, activation, step.frame.task, next(filter(None, said), "Go on."), str)
        content = await in_worker(user_content, step.said[-1])
        turn = step.live.context.invocation_id
        step.append(Event(invocation_id=turn, author="user", content=content, isolation_scope=path))
    elif run["status"] == "waiting":
        found = (each for each in open_requests(step, is_own) if each[1].id in run["calls"])
        first = min(found, key=lambda each: each[0].node_info.path)
        return await in_worker(reply_to, activation, *first)
    return nullcontext()


def open_requests(step: Step, wanted: Callable[[Event], bool]) -> list[tuple[Event, types.FunctionCall]]:
    """Those among the wanted events that the user has not answered."""
    found: dict[str | None, tuple[Event, types.FunctionCall]] = {}
    for event in step.session.events:
        for told in event.get_function_responses() if event.author == "user" else ():
            found.pop(told.id, None)
        is_wanted = event.invocation_id == step.live.context.invocation_id and wanted(event)
        waiting = (is_wanted and event.long_running_tool_ids) or ()
        found |= {call.id: (event, call) for call in event.get_function_calls() if call.id in waiting}
    return list(found.values())


def reply_to(activation: Activation, event: Event, call: types.FunctionCall) -> AbstractContextManager[None]:
    """Pauses, and puts the answer in the session. The node is then to run inside what this gives."""
    id, approved = activation.next_id("ask"), None
    if call.id == internals.confirmation_interrupt_id(event.node_info.path):
        response, approved = _confirm(activation, id, call)
    else:
        response = _answer(activation, id, call)
    told = types.FunctionResponse(id=call.id, name=call.name, response=response)
    reply = Event(invocation_id=event.invocation_id, author="user", branch=event.branch)
    reply.content = types.Content(role="user", parts=[types.Part(function_response=told)])
    reply.isolation_scope = event.isolation_scope
    activation.step.append(reply)
    return approved or nullcontext()


def _confirm(
    activation: Activation, id: str, call: types.FunctionCall
) -> tuple[dict[str, Any], AbstractContextManager[None] | None]:
    frame, asked = activation.frame, as_json((call.args or {})["payload"])

    def unchanged(args: dict[str, Any]) -> dict[str, Any]:
        if approval.edits:
            raise ValueError("a workflow's node takes its input from the node before it, so none may change")
        return args

    name, args = asked["tool_name"], asked["args"]
    approval = Approval(frame, Call(id=id, name=name, args=args), is_block=False)
    if approval.shown is None:
        approval.ask(args)
    if approval.rejection(ToolDefinition({"name": name}, unchanged)):
        return {"confirmed": False}, None
    activation.step.grace = frame.run.settings.tool_timeout
    return {"confirmed": True, "payload": asked.get("confirmation_payload")}, approval.running()


def _answer(activation: Activation, id: str, call: types.FunctionCall) -> dict[str, Any]:
    args, who = call.args or {}, activation.frame.agent
    if call.name == "adk_request_credential":
        raise StepError(
            f'"{who}" asks the user to sign in, which is not supported. Give it a credential that needs none.'
        )
    if call.name != "adk_request_input":
        text = f'The call of "{call.name}" with {as_text(as_json(args))} waits for its result. What is it?'
        return as_response(_ask(activation, id, text, str))
    text = args.get("message") or f'"{who}" waits for your answer.'
    if args.get("payload") is not None:
        text += f"\n{as_text(as_json(args['payload']))}"
    kind = _annotation(schema := args.get("response_schema") or {})
    value = _ask(activation, id, text, str if kind is Any else kind)
    if kind is Any:
        return as_response(value)
    if not isinstance(value, dict):
        return {"result": value}
    optional = set(schema.get("properties", ())) - set(schema.get("required", ()))  # ADK has their defaults.
    return {name: part for name, part in value.items() if part is not None or name not in optional}


def _ask(activation: Activation, id: str, text: str, kind: Any) -> Any:
    entries, value = ask(activation.frame, id, lambda: text, schema_of(kind), None)
    activation.step.said += (message for entry in entries for message in messages_of(entry))
    return visible(value)


def _annotation(schema: dict[str, Any]) -> Any:
    """A type for what ADK will check, so that a wrong answer is asked for again, not a failure."""
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if "properties" not in schema:
        return _TYPES.get(str(schema.get("type")).lower(), Any)
    kinds = {name: _annotation(part) for name, part in schema["properties"].items()}
    required = schema.get("required", ())
    fields: dict[str, Any] = {
        name: (kind, ...) if name in required else (kind | None, None) for name, kind in kinds.items()
    }
    return create_model("Answer", **fields)


def as_response(answer: str) -> dict[str, Any]:
    """A person's answer as ADK's own clients send it."""
    try:
        data = json.loads(answer)
    except ValueError:
        data = None
    return data if isinstance(data, dict) else {"result": answer}
