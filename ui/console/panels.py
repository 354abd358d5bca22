"""The inspector's views, as HTML. No Streamlit here."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from graphtroupe.common.money import dollars
from graphtroupe.display.markup import code, data, join, prose, tag
from graphtroupe.events import ModelFinished
from graphtroupe.sessions.timeline import Activation, Interval, ModelCall, Timeline, ToolCall
from graphtroupe.wiring import Site, Wiring
from ui.console.components import action, callout, dot, empty, heading, source_links
from ui.formatting import counted, duration, token_counts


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
    rows = [
        tag("div", tag("span.name", name, title=name), tag("span.meta", token_counts(spent)))
        for name, spent in turn.spending_by_agent.items()
    ]
    return join([heading("Tokens and cost"), tag("div.gt-costs", rows)] if rows else [])


def timeline(turn: Timeline) -> Markup:
    """A row for each activation, on one clock, so that what overlapped lines up."""
    whole, rows = turn.clock() or 1, []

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
                    ["call", turn.number, part.started.call],
                )
                bars.append(action(f"model.{part.state}", act, style=place, title=hint, aria_label=hint))
            else:
                name = part.started.name if isinstance(part, ToolCall) else activation.name
                bars.append(tag(f"span.tool.{part.state}", style=place, title=f"{name}, {duration(seconds)}"))
        label = f"{activation.name}{_repeat(activation)}"
        name = tag(f"span.name.{'nested' if activation.started.parent_call else ''}", label, title=label)
        rows.append(
            tag("div", name, tag("div.track", bars), tag("span.meta", duration(turn.seconds(activation))))
        )
    legend = tag("span.gt-legend", tag("i.model"), "model", tag("i.tool"), "tool or code")
    return join([heading("Timeline", legend), tag("div.gt-timeline", rows)])


def _repeat(activation: Activation) -> str:
    """What tells one activation of an agent from its others."""
    rounds = [f" · round {number}" for number in activation.started.rounds.values()]
    return "".join([*rounds, *(f" · item {index + 1}" for index in activation.started.items.values())])


def calls(turn: Timeline, chosen: ModelCall | None, request: Sequence[Mapping[str, Any]]) -> Markup:
    """Every attempt, with the chosen one opened. Those that the totals leave out have no number."""
    rows, numbers = [], itertools.count(1)
    for call in turn.model_calls:
        name = f"{call.started.agent}{_repeat(call.activation)}"
        counts = call.answered or call.state == "running"
        outcome = "stopped" if call.state == "stopped" else "no reply"
        row = action(
            "gt-row",
            ["call", turn.number, None if call is chosen else call.index],
            dot(call.state),
            tag("b", f"{next(numbers)}. {name}" if counts else f"{name} · {outcome}"),
            tag(
                "span.meta",
                call.finished and counts and f"{token_counts(call.spending)} · ",
                duration(turn.seconds(call)),
            ),
            aria_expanded=str(call is chosen).lower(),
        )
        rows.append(tag("div.gt-card.flush", row, call is chosen and _exchange(call, request)))
    return tag("div.gt-stack", rows) if rows else empty("forum", "Each model call will be listed here.")


def _exchange(call: ModelCall, request: Sequence[Mapping[str, Any]]) -> Markup:
    asked, reply = call.started, call.finished
    answer = {"text": call.text, "tool_calls": reply and reply.tool_calls}
    names = ", ".join(str(tool.get("name", "")) for tool in asked.tools)
    messages = [_message(message) for message in request]
    if len(messages) > 8:
        messages[1:-4] = [_details(counted(len(messages) - 5, "earlier message"), messages[1:-4])]
    return tag(
        "div.gt-exchange",
        heading("Request", tag("span.meta", asked.model)),
        messages,
        asked.tools and _details(f"Tools: {names}", data(asked.tools)),
        asked.options and _details("Schema and settings", data(asked.options)),
        heading("Reply", reply and reply.model and tag("span.meta", reply.model)),
        reply and _before_reply(reply),
        any(answer.values()) and _message({"role": "assistant", **answer}),
        reply and source_links({source["url"]: source["title"] for source in reply.sources}),
        call.error and callout(call.state, "", call.error),
        call.state == "stopped" and not reply and callout("stopped", "", "The run ended before the reply."),
        call.redone and callout("note", "", "This call was made again later in the turn."),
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
        [data({"call": made["name"], "args": made["args"]}) for made in message.get("tool_calls") or ()],
        data_role=role,
    )


def keys(wiring: Wiring | None, values: Mapping[str, Any], editable: set[str], turn: int) -> Markup:
    declared, cards = wiring.root.space.keys if wiring else {}, []
    for name in {**declared, **values}:
        key, is_input = declared.get(name), bool(wiring and name in wiring.inputs)
        otherwise = "its initial value" if wiring and name in wiring.initial else "nobody"
        head = tag(
            "div.head",
            tag("code", tag("b", name)),
            key and tag("span.gt-chip.key", str(key.schema)),
            name in editable and action("gt-link", ["fork", turn, name], "Edit and rerun"),
        )
        flow = key and tag(
            "dl.gt-flow",
            tag("dt", "Written by"),
            tag("dd", _names(key.writers, "the message" if is_input else otherwise)),
            tag("dt", "Read by"),
            tag("dd", _names(key.readers, "no instruction or step")),
        )
        unset = f"Each item of {key.private_to.name} has its own." if key and key.private_to else "Not set."
        cards.append(
            tag("div.gt-card", head, flow, data(values[name]) if name in values else tag("p.gt-muted", unset))
        )
    return (
        tag("div.gt-stack", cards) if cards else empty("key", "This graph passes only messages, and no keys.")
    )


def _names(sites: Sequence[Site], otherwise: str) -> str:
    return ", ".join(dict.fromkeys(site.name for site in sites)) or otherwise
