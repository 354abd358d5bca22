"""Short ways to run a tree of blocks on a scripted model."""

import asyncio

import pytest

from graphtroupe import WiringError, build
from graphtroupe.testing import ScriptedModel, call

EXIT = call("exit_loop")
PATIENCE = 20  # Seconds to wait on a barrier or an event. Only a failing test waits that long.


def transfer(name):
    return call("transfer_to_agent", agent_name=name)


def run(root, script, message="Hello", *, asynchronous=False, **options):
    """The final state and the model, after one turn of plain LangGraph that uses the whole script."""
    graph, model = build(root, **options), ScriptedModel(script)
    given, context = {"messages": message}, {"model": model}
    if asynchronous:
        state = asyncio.run(graph.ainvoke(given, context=context))
    else:
        state = graph.invoke(given, context=context)
    model.assert_done()
    return state, model


def problems(root, **options):
    with pytest.raises(WiringError) as raised:
        build(root, **options)
    return raised.value.problems


def problem(root, **options):
    [only] = problems(root, **options)
    return str(only)


def said(state):
    return [(message.name, message.text) for message in state["messages"] if message.type == "ai"]


def shown(request):
    return [(message.type, message.text) for message in request.messages]
