"""The inspector's views, as HTML. No Streamlit here."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from graphtroupe.common.money import dollars
from graphtroupe.display.markup import code, data, join, prose, tag
from graphtroupe.events import ModelFinished
from graphtroupe.nodes.summary import summary_name
from graphtroupe.sessions.timeline import (
    Activation,
    Interval,
    ModelCall,
    Question,
    Spending,
    Timeline,
    ToolCall,
)
from ui.console.components import action, callout, dot, empty, heading, icon, source_links
from ui.formatting import brief, choice_text, counted, duration, token_counts


def totals(turn: Timeline) -> Markup:
    figures = {
        "Model calls": f"{turn.usage['model_calls']:,}",
        "Tokens in": f"{turn.usage['input_tokens']:,}",
        "Tokens out": f"{turn.usage['output_tokens']:,}",
        "Cost": dollars(turn.spending.cost),
        "Time": duration(turn.clock()),
    }
    return tag("dl.gt-totals", (tag("div", tag("dt", name), tag("dd", n)) for name, n in figures.items()))


def costs(turn: Timeline) -> Markup:
    """What each agent's own model calls used."""
    rows = [_cost_row(name, spent) for name, spent in turn.spending_by_agent.items()]
    return join([heading("Tokens and cost"), tag("div.gt-costs", rows)] if rows else [])


def _cost_row(name: str, spent: Spending) -> Markup:
    return tag("div", tag("span.name", name), tag("span.meta", token_counts(spent)))


def timeline(turn: Timeline) -> Markup:
    """A row for each activation, on one clock, so that what overlapped lines up."""
    whole, rows = turn.clock() or 1, []

    questions = defaultdict(list)
    for question in turn.questions.values():
        questions[question.asked.span].append(question)

    def place_of(part: Interval) -> str:
        return f"left:{turn.clock(part.start) / whole:.2%};width:{turn.seconds(part) / whole:.2%}"

    for activation in turn.activations.values():
        bars = [tag("span.whole", style=place_of(activation))]
        parts: Sequence[Interval] = activation.calls
        for part in parts or [activation]:
            seconds, place = turn.seconds(part), place_of(part)
            if isinstance(part, ModelCall):
                hint, act = (
                    f"{part.started.model}, {duration(seconds)}",
                    ["call", turn.number, part.index],
                )
                bars.append(action(f"model.{_state_of(part)}", act, style=place, title=hint, aria_label=hint))
            else:
                name = part.started.name if isinstance(part, ToolCall) else activation.name
                bars.append(tag(f"span.tool.{part.state}", style=place, title=f"{name}, {duration(seconds)}"))
        label = name_of(activation)
        name = tag(f"span.name.{'nested' if activation.started.parent_call else ''}", label, title=label)
        rows.append(
            tag("div", name, tag("div.track", bars), tag("span.meta", duration(turn.seconds(activation))))
        )
        rows.append(chips(activation, questions[activation.started.span]))
    legend = tag("span.gt-legend", tag("i.model"), "model", tag("i.tool"), "tool or code")
    return join([heading("Timeline", legend), tag("div.gt-timeline", rows)])


def name_of(activation: Activation) -> str:
    """With what tells it from the agent's other activations."""
    rounds = [f"round {number}" for number in activation.started.rounds.values()]
    items = [f"item {index + 1}" for index in activation.started.items.values()]
    return " · ".join([activation.name, *rounds, *items])


def chips(activation: Activation, questions: Iterable[Question] = ()) -> Markup:
    """What it decided, asked, wrote and made."""
    marks = [("route", "alt_route", choice_text(activation.choice))] if activation.choice else []
    marks += [("route", "forward", activation.transfer.to)] if activation.transfer else []
    for question in questions:
        answer = brief(question.answer.text, 40) if question.answer else "no answer"
        marks.append(("route", "help", f"{brief(question.asked.text, 60)} → {answer}"))
    if len(activation.path) > 1 and activation.name == summary_name(activation.path[-2]):
        marks.append(("", "compress", "summarises earlier turns"))
    marks += [("key", "", f"→ {name}") for name in activation.keys]
    ends = [
        activation.finished,
        *(call.finished for call in activation.calls if not (call.error or call.redone)),
    ]
    marks += [("", "draft", file["name"]) for end in ends if end for file in end.files]
    drawn = [tag(f"span.gt-chip.{kind}", sign and icon(sign), text) for kind, sign, text in marks]
    return tag("div.gt-chips", drawn) if drawn else Markup()


def calls(turn: Timeline, chosen: ModelCall | None, request: Sequence[Mapping[str, Any]]) -> Markup:
    """Every attempt, with the chosen one opened. Those that the totals leave out have no number."""
    rows, numbers = [], itertools.count(1)
    for call in turn.model_calls:
        name = name_of(call.activation) + " · broke the schema" * bool(call.rejected)
        outcome = {"stopped": "stopped", "running": "working"}.get(call.state, "no reply")
        is_timed = call.finished or call.state == "running"  # Nobody noted when a kill came.
        row = action(
            "gt-row",
            ["call", turn.number, None if call is chosen else call.index],
            dot(_state_of(call)),
            tag("b", f"{next(numbers)}. {name}" if call.answered else f"{name} · {outcome}"),
            tag(
                "span.meta",
                call.answered and f"{token_counts(call.spending)} · ",
                is_timed and duration(turn.seconds(call)),
            ),
            aria_expanded=str(call is chosen).lower(),
        )
        rows.append(tag("div.gt-card.flush", row, call is chosen and _exchange(turn, call, request)))
    if not rows:
        return empty("forum", "Each model call will be listed here.")
    count = counted(turn.spending.model_calls, "answered call")
    return tag("div.gt-stack", rows, tag("div.gt-costs.total", _cost_row(count, turn.spending)))


def _state_of(call: ModelCall) -> str:
    return "failed" if call.rejected else call.state


def _exchange(turn: Timeline, call: ModelCall, request: Sequence[Mapping[str, Any]]) -> Markup:
    asked = call.started
    names = ", ".join(str(tool.get("name", "")) for tool in asked.tools)
    messages = [_message(message) for message in request]
    if len(messages) > 8:
        messages[1:-4] = [_details(counted(len(messages) - 5, "earlier message"), messages[1:-4])]
    return tag(
        "div.gt-exchange",
        request and action("gt-link", ["try", turn.number, call.index], "Try this call again"),
        heading("Request", tag("span.meta", asked.model)),
        messages,
        asked.tools and _details(f"Tools: {names}", data(asked.tools)),
        asked.options and _details("Schema and settings", data(asked.options)),
        heading("Reply", call.finished and call.finished.model and tag("span.meta", call.finished.model)),
        reply(call),
        call.redone and callout("note", "", "This call was made again later in the turn."),
    )


def reply(call: ModelCall) -> Markup:
    """All that came back, even if it was cut off or thrown away."""
    end = call.finished
    answer = {
        "text": call.text,
        "tool_calls": end and end.tool_calls,
        "files": end and [f["name"] for f in end.files],
    }
    is_partial = call.state != "running" and not call.answered
    return join(
        [
            end and _before_reply(end),
            any(answer.values())
            and _message({"role": "assistant", "name": is_partial and "cut off", **answer}),
            end and source_links({source["url"]: source["title"] for source in end.sources}),
            call.error and callout(call.state, "", call.error),
            call.rejected and callout("failed", "", call.rejected),
            call.state == "stopped" and not end and callout("stopped", "", "The run ended before the reply."),
        ]
    )


def _before_reply(reply: ModelFinished) -> list[Markup]:
    """The model's thoughts, and the tools that its provider ran."""
    parts = [_details("Thoughts", prose(reply.thoughts))] if reply.thoughts else []
    for tool in reply.provider_tools:
        result = tool["result"] and data(tool["result"])
        parts.append(_details(f"The provider ran {tool['name']}", data(tool["args"]), result))
    return parts


def _details(summary: str, *body: object) -> Markup:
    return tag("details.gt-fold", tag("summary", summary), *body)


def _message(message: Mapping[str, Any]) -> Markup:
    """Exactly as it was sent, so not as Markdown."""
    role = str(message.get("role"))
    return tag(
        "div.gt-message",
        tag("span.role", " · ".join(filter(None, [role, message.get("name")]))),
        message.get("text") and code(message["text"]),
        [tag("span.gt-chip", f"image: {name}") for name in message.get("images", ())],
        [tag("span.gt-chip", f"file: {name}") for name in message.get("files") or ()],
        [data({"call": made["name"], "args": made["args"]}) for made in message.get("tool_calls") or ()],
        data_role=role,
    )
