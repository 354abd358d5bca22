"""Replays one of ADK's recorded sessions, and compares its agents, calls and state with the recording."""

import json
import sys
from collections import defaultdict
from contextlib import suppress
from itertools import zip_longest
from unittest import mock

import pytest
from google.adk.cli import agent_test_runner as adk_replay
from google.adk.events import Event
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Session
from graphtroupe.adk import from_adk
from graphtroupe.adk.channels import EVENTS
from graphtroupe.testing import call
from tests.adk.differential import ASK, CONFIRM, Script, no_google
from ui.targets import load_target


def check(sandbox, file):
    """What differs from the recording on ADK, and on our graph."""
    recording = json.loads(file.read_text())
    wanted = outcome([Event.model_validate(data) for data in recording["events"]])
    runs = sandbox(on_adk, file), sandbox(on_graphtroupe, recording)
    theirs, ours = (problem or _difference(wanted, got) for got, problem in runs)
    return theirs, "It differs from the recording just as ADK does." if ours and runs[0] == runs[1] else ours


def outcome(events):
    """Who replied, in order; each call with its last result; and the state that the events wrote."""
    replies = list(_replies(events))
    results = {told.id: told.response for event in events for told in event.get_function_responses()}
    written = {key: value for event in events for key, value in event.actions.state_delta.items()}
    return {
        "agents": [reply.author for reply in replies],
        "calls": [
            [reply.author, made.name, made.args or {}, _result(made, results.get(made.id))]
            for reply in replies
            for made in reply.get_function_calls()
        ],
        # ADK's own replay also leaves out what a join keeps there.
        "state": {key: value for key, value in written.items() if not key.endswith("_join_state")},
    }


def _result(made, response):
    """A call that waits for confirmation has a result for the meantime on ADK, and none here."""
    return None if "requires confirmation" in str((response or {}).get("error")) else response


def _replies(events):
    """The events that a model gave, and not those that ADK makes in its name."""
    is_restated = False
    for event in events:
        is_restated |= any(told.name == "set_model_response" for told in event.get_function_responses())
        names = {made.name for made in event.get_function_calls()}
        is_from_node = ASK in names and "/" in event.node_info.path
        is_request = is_from_node or names & {CONFIRM, "adk_request_credential"}
        if event.content and event.content.role == "model" and not is_request:
            if not is_restated:
                yield event
            is_restated = False


def _difference(wanted, got):
    for name in wanted:
        pairs = zip_longest(wanted[name], got[name]) if name == "calls" else [(wanted[name], got[name])]
        for recorded, now in pairs:
            if recorded != now:
                return f"It differs in {name}.\nRecorded: {recorded}\nNow:      {now}"
    return None


def on_adk(folder, file):
    """By ADK's own test. That wants every event the same, so we take its events and judge them ourselves."""
    spy = mock.Mock(wraps=adk_replay.normalize_events)
    with no_google(), pytest.MonkeyPatch.context() as patch, suppress(AssertionError):
        patch.setattr(adk_replay, "normalize_events", spy)
        adk_replay.test_agent_replay(folder, file, patch)
    events = spy.call_args_list[0].args[0]
    return outcome([Event.model_validate(event.model_dump(mode="json")) for event in events])


def on_graphtroupe(folder, recording):
    events, script = [Event.model_validate(data) for data in recording["events"]], defaultdict(list)
    for reply in _replies(events):
        texts = [part.text for part in reply.content.parts if part.text and not part.thought]
        calls = [call(made.name, **made.args or {}) for made in reply.get_function_calls()]
        script[reply.author].append([*texts, *calls] if calls else "".join(texts))
    for name, values in recording.get("mocks", {}).items():
        setattr(sys.modules["random"], name.removeprefix("random."), mock.Mock(side_effect=values))
    with no_google():
        project = load_target(str(folder)).adk
        adk_replay._make_nodes_sequential(getattr(project, "root_agent", project))  # As when it was recorded.
        graph = from_adk(project, checkpointer=InMemorySaver())
        session, result = Session(graph, model=Script(script)), None
        for event in events:
            if event.author == "user" and not event.node_info.path:
                result = _send(session, result, event.content.parts[0])
                if result and result.status == "failed":
                    raise RuntimeError(result.error)
    stored = graph.get_state({"configurable": {"thread_id": session.thread}}).values
    return outcome([_without_files(data) for data in stored[EVENTS]]) | {"state": result.state}


def _without_files(data):
    """A checkpoint holds only a reference to each."""
    if content := data.get("content"):
        content["parts"] = [part for part in content.get("parts", ()) if "inline_data" not in part]
    return Event.model_validate(data)


def _send(session, last, part):
    """What the recording's user sent, as a person would give it here."""
    if (told := part.function_response) is None:
        return session.send(part.text)
    if told.name == CONFIRM:
        if not (last and last.approvals):
            return last  # ADK's own replay also skips an answer to what was not asked.
        return session.resume(answers={last.approvals[0].call: told.response["confirmed"]})
    if not (last and last.question):
        raise RuntimeError(f"Nothing waits for the result of {told.name} that the client sends.")
    return session.send(
        told.response["result"] if set(told.response) == {"result"} else json.dumps(told.response)
    )
