"""ReAct as a hand-made `StateGraph`: think, act, observe, in plain text, for models with no tool calling.

`ask_model` and `call_tool` give its nodes the run's model, budget, retries and events.
"""

import uuid
from collections.abc import Sequence
from typing import Annotated, Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langgraph.graph import END, START, StateGraph
from typing_extensions import TypedDict

from graphs.react_protocol import Action, Answer, parse
from graphtroupe import ask_model, call_tool
from graphtroupe.declare.tools import callee_of
from graphtroupe.errors import LimitError
from graphtroupe.langgraph_internals import messages_channel
from graphtroupe.runtime.run import RunOptions
from tools.weather import get_weather

AGENT = "react-agent"
FORMAT = """To use a tool, write these three lines and stop:
Thought: what you need to find out
Action: the name of one tool
Action Input: its argument, or a JSON object of several

You are then given an Observation. When you know enough, write:
Thought: what you have learned
Final Answer: your answer, in the user's language"""


class Chat(TypedDict):
    messages: Annotated[list[AnyMessage], messages_channel()]  # Unlike add_messages, it grows linearly.


class State(Chat):
    scratchpad: list[str]
    """This turn's replies and observations, in turns."""


def make_react(tools: Sequence[Any], max_rounds: int = 5) -> StateGraph[Any, Any, Any, Any]:
    specs = {(spec := callee_of(tool).spec)["name"]: (tool, spec) for tool in tools}
    parameters = {name: list(spec["parameters"].get("properties", ())) for name, (_, spec) in specs.items()}
    listing = [f"- {name}({', '.join(parameters[name])}): {specs[name][1]['description']}" for name in specs]
    instruction = "\n".join(["Answer the user with the help of these tools:", *listing, "", FORMAT])

    def think(state: State) -> dict[str, Any]:
        pad = state["scratchpad"]
        if len(pad) // 2 >= max_rounds:
            raise LimitError(
                f'Agent "{AGENT}" ran out of rounds: {max_rounds} gave no final answer. '
                "Ask something simpler, or raise max_rounds."
            )
        # Text only: a provider's client would fetch an image URL from this machine.
        chat = [m if isinstance(m.content, str) else (m.type, m.text or "…") for m in state["messages"]]
        notes = [(HumanMessage if index % 2 else AIMessage)(text) for index, text in enumerate(pad)]
        reply = ask_model(AGENT, instruction, [*chat, *notes], stop=["\nObservation:"])
        match parse(reply.text):
            case Answer(text):
                # Under the id that its tokens were streamed with, Studio shows the answer once.
                streamed = reply.id if (reply.id or "").startswith("lc_run") else str(uuid.uuid4())
                return {"messages": [AIMessage(text, name=AGENT, id=streamed)]}
            case Action(text=text):  # Without any observation or answer that the model made up.
                return {"scratchpad": [*pad, text]}
            case malformed:
                return {"scratchpad": [*pad, str(reply.text), f"{malformed.problem}\n\n{FORMAT}"]}

    def act(state: State) -> dict[str, Any]:
        action = parse(state["scratchpad"][-1])
        assert isinstance(action, Action)
        if action.tool in specs:
            args = action.input
            if isinstance(args, str):
                args = dict.fromkeys(parameters[action.tool][:1], args) if args else {}
            seen = call_tool(AGENT, specs[action.tool][0], args)
        else:
            seen = f'There is no tool "{action.tool}". The tools are: {", ".join(specs)}.'
        return {"scratchpad": [*state["scratchpad"], f"Observation: {seen}"]}

    def route(state: State) -> str:
        if state["messages"][-1].type == "ai":
            return "answer"
        return "action" if len(state["scratchpad"]) % 2 else "reminder"

    builder = StateGraph(State, RunOptions, input_schema=Chat)
    builder.add_node("turn.start", lambda _: {"scratchpad": []})
    builder.add_node(AGENT, think)
    builder.add_node(f"{AGENT}.tools", act)
    builder.add_edge(START, "turn.start")
    builder.add_edge("turn.start", AGENT)
    builder.add_conditional_edges(
        AGENT, route, {"action": f"{AGENT}.tools", "reminder": AGENT, "answer": END}
    )
    builder.add_edge(f"{AGENT}.tools", AGENT)
    return builder


root = make_react([get_weather])

graph = root.compile(name="react")
