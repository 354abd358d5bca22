"""The first and last node of a turn, which do what ADK's `Runner` does around the agents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from google.adk.events import Event
from google.adk.sessions import State
from google.genai import types
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START
from langgraph.types import Send

from graphtroupe.adk import internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.channels import BRANCHES, STATE, TURN
from graphtroupe.adk.contents import user_content
from graphtroupe.adk.given_up import add_given_up_calls
from graphtroupe.adk.model import compaction_for
from graphtroupe.adk.node import Builder, add_node, connect
from graphtroupe.adk.step import Project, Step
from graphtroupe.declare.open_keys import REPLACE
from graphtroupe.errors import UsageError
from graphtroupe.format import TURN_START
from graphtroupe.langgraph_internals import read_channels, untraced
from graphtroupe.nodes.history import is_answer
from graphtroupe.nodes.questions import is_mid_turn
from graphtroupe.nodes.summary import summary_name
from graphtroupe.nodes.turn import check_message


def add_turn_start(
    builder: Builder,
    project: Project,
    labels: Mapping[str, str],
    choose: Callable[[Step], list[str]],
    end: str,
) -> None:
    """`choose` gives the nodes that take a turn, from among `labels`. A plugin's answer leads to `end`."""

    def tell_inputs(_: Any, config: RunnableConfig) -> Send:
        # Only here can a key that came with the message be told from one that is left from the last turn.
        given = (read_channels(config, START) or {}).get(STATE) or {}
        return Send(TURN_START, {"given": list(given)})

    add_node(builder, project, TURN_START, (), partial(_start_turn, choose, end))
    builder.add_conditional_edges(START, untraced("inputs", tell_inputs), [TURN_START])
    connect(builder, TURN_START, {**labels, **({end: "answered by a plugin"} if project.app.plugins else {})})


async def _start_turn(choose: Callable[[Step], list[str]], end: str, activation: Activation) -> None:
    step, plugins = activation.step, activation.step.project.plugins
    held = step.values.get(STATE, {})
    given = {key: held[key] for key in step.values[TURN]["given"] if key in held}
    if step.is_served and (shared := [key for key in given if key.startswith(State.APP_PREFIX)]):
        raise UsageError(f'"{shared[0]}" is shared by all users, so on a server it cannot be an input.')
    await in_worker(step.load_shared_keys)
    await in_worker(add_given_up_calls, step)

    *earlier, message = _unseen(step)
    for each in earlier:
        content = await in_worker(user_content, each)
        content.role, author = ("user", "user") if each.type == "human" else ("model", each.name)
        step.append(Event(id=each.id or "", author=author or step.session.app_name, content=content))
    content = await in_worker(user_content, message)
    context = step.context(user_content=content)
    content = (
        await plugins.run_on_user_message_callback(invocation_context=context, user_message=content)
        or content
    )
    event = Event(id=message.id or "", invocation_id=context.invocation_id, author="user", content=content)
    event.actions.state_delta = given
    step.append(event)
    step.writes |= {TURN: {"id": step.values[TURN]["id"], "message": step.session.events[-1].id}}
    step.writes[BRANCHES] = {REPLACE: True, "": {"stack": []}}

    answer = await plugins.run_before_run_callback(invocation_context=step.context(user_content=content))
    if isinstance(answer, types.Content):
        await step.add(Event(invocation_id=context.invocation_id, author="model", content=answer))
    step.routes = [end] if isinstance(answer, types.Content) else choose(step)


async def end_turn(activation: Activation) -> None:
    step = activation.step
    context = step.context()
    await step.project.plugins.run_after_run_callback(invocation_context=context)
    assert context.agent is not None
    name = context.agent.name
    activation.frame = replace(activation.frame, path=(*activation.frame.path, name, summary_name(name)))
    summaries = internals.compact(
        config=compaction_for(activation),
        session=step.session,
        session_service=context.session_service,
        agent=context.agent,
    )
    async for event in summaries:
        step.append(event)


def _unseen(step: Step) -> list[BaseMessage]:
    """The messages that ADK's session lacks, up to the user's last. Under `invoke` they may be a history."""
    unseen: list[BaseMessage] = []
    messages: Sequence[BaseMessage] = step.values.get("messages", ())
    for message in reversed(messages):
        if message.id in step.live.events:
            break
        if not is_mid_turn(message) and (message.type == "human" or (unseen and is_answer(message))):
            unseen.append(message)
    check_message(unseen[:1], optional=bool(unseen))
    return unseen[::-1]
