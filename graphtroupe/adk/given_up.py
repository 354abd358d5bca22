"""The tool calls that had finished in a node that never did, when a new message gives its turn up.

LangGraph drops such a node's work whole. The calls have had their effect, so they come from their receipts.
"""

from google.adk.events import Event
from google.genai import types

from graphtroupe.adk.channels import STATE
from graphtroupe.adk.step import Step, event_from, is_temporary
from graphtroupe.adk.tools import ORIGIN


def add_given_up_calls(step: Step) -> None:
    """Call it once the shared keys are loaded, and before the new message is added."""
    run, events, held = step.frame.run, step.session.events, step.values.get(STATE, {})
    if not (run.receipts and run.receipts.given_up_calls):
        return
    turns = {event.invocation_id for event in events}  # An `AgentTool` has a session of its own.
    asked = {call.id for event in events for call in event.get_function_calls()}
    answered = {response.id for event in events for response in event.get_function_responses()}
    lost = [
        (id, receipt, outcome)
        for id, (_, receipt) in run.receipts.given_up_calls.items()
        if ORIGIN in (outcome := receipt.result.writes.keys)
        and outcome[ORIGIN]["invocation_id"] in turns
        and id not in answered
    ]
    newer = {key for key, value in step.live.state.items() if value != held.get(key)}  # Written elsewhere.
    for id, receipt, outcome in sorted(lost, key=lambda each: each[2][ORIGIN]["timestamp"]):
        if id not in asked:
            call = types.Part(function_call=types.FunctionCall(id=id, name=receipt.name, args=receipt.args))
            step.append(Event(content=types.Content(role="model", parts=[call]), **outcome[ORIGIN]))
        response = event_from(outcome["response"] | outcome[ORIGIN], run.files)
        delta = response.actions.state_delta
        response.actions.state_delta = {
            key: value for key, value in delta.items() if key not in newer and not is_temporary(key)
        }
        step.append(response)
        step.artifacts.added += outcome["artifacts"]
