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
from graphtroupe.custom import RunOptions, draw_offline, messages_channel, tool_spec
from graphtroupe.errors import LimitError
from tools.weather import get_weather

AGENT = "react-agent"
FORMAT = """Always reply in one of these two formats.

To use a tool:
Thought: I need to look this up.
Action: tool_name
Action Input: the value

When an Observation has told you enough:
Thought: I now know the answer.
Final Answer: your answer, in the user's language"""
CUE = (
    'Reply with the lines "Thought:", "Action:" and "Action Input:". '
    'If you need no tool, reply with "Final Answer:".'
)
AFTER_OBSERVATION = (
    "If you need more, take a different action. "
    'If not, answer "{question}" in a reply that starts with "Final Answer:".'
)


class Chat(TypedDict):
    messages: Annotated[list[AnyMessage], messages_channel()]  # Unlike add_messages, it grows linearly.


class State(Chat):
    scratchpad: list[str]
    """This turn's replies, each followed by its observation or reminder."""


def parameters(tool: Any) -> list[str]:
    return list(tool_spec(tool)["parameters"].get("properties", ()))


def describe(tool: Any) -> str:
    """Not as `name(parameter)`, which a small model would copy in place of the format."""
    spec, names = tool_spec(tool), parameters(tool)
    takes = f"a JSON object with {', '.join(names)}" if len(names) > 1 else "".join(names) or "none"
    return f"- {spec['name']}: {spec['description']} Input: {takes}"


def prompt(question: str, pad: Sequence[str]) -> str:
    """One message, as a small model heeds only the last, and repeats an action shown as its own reply."""
    if not pad:
        return f"{question}\n\n{CUE}"
    so_far = "\n".join([f"{question}\n\nSo far:", *pad])
    if pad[-1].startswith("Observation:"):
        return f"{so_far}\n\n{AFTER_OBSERVATION.format(question=question[:200])}"
    return so_far


def make_react(tools: Sequence[Any], max_rounds: int = 5) -> StateGraph[Any, Any, Any, Any]:
    by_name = {tool_spec(tool)["name"]: tool for tool in tools}
    listing = "\n".join(map(describe, tools))
    instruction = f"Answer the user with the help of tools. {FORMAT}\n\nTools:\n{listing}"

    def think(state: State) -> dict[str, Any]:
        pad = state["scratchpad"]
        if len(pad) // 2 >= max_rounds:
            raise LimitError(
                f'Agent "{AGENT}" ran out of rounds: {max_rounds} gave no final answer. '
                "Ask something simpler, or raise max_rounds."
            )
        # Text only: a provider's client would fetch an image URL from this machine.
        chat = [m if isinstance(m.content, str) else (m.type, m.text or "…") for m in state["messages"]]
        chat[-1] = HumanMessage(prompt(state["messages"][-1].text, pad))
        reply = ask_model(AGENT, instruction, chat, stop=["\nObservation:"])
        match parse(reply.text):
            case Answer(text):
                # Under the id that its tokens were streamed with, Studio shows the answer once.
                streamed = reply.id if (reply.id or "").startswith("lc_run") else str(uuid.uuid4())
                return {"messages": [AIMessage(text, name=AGENT, id=streamed)]}
            case Action(text=text):  # Without any observation or answer that the model made up.
                return {"scratchpad": [*pad, text]}
            case malformed:
                return {"scratchpad": [*pad, str(reply.text), f"{malformed.problem} {CUE}"]}

    def act(state: State) -> dict[str, Any]:
        action = parse(state["scratchpad"][-1])
        assert isinstance(action, Action)
        if (tool := by_name.get(action.tool)) is not None:
            args = action.input
            if isinstance(args, str):
                args = dict.fromkeys(parameters(tool)[:1], args) if args else {}
            seen = call_tool(AGENT, tool, args)
        else:
            seen = f'There is no tool "{action.tool}". The tools are: {", ".join(by_name)}.'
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
draw_offline(graph)
