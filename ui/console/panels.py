"""The inspector's views, as HTML. No Streamlit here."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from graphtroupe.display.markup import code, data, join, tag
from graphtroupe.wiring import Site, Wiring
from ui.console.bits import action, callout, dot, duration, empty, heading
from ui.console.turns import ModelCall, Timed, ToolCall, Turn, Work
from ui.words import counted


def totals(turn: Turn) -> Markup:
    figures = {
        "Model calls": f"{turn.usage['model_calls']:,}",
        "Tokens in": f"{turn.usage['input_tokens']:,}",
        "Tokens out": f"{turn.usage['output_tokens']:,}",
        "Time": duration(turn.clock()),
    }
    return tag("dl.gt-totals", (tag("div", tag("dt", name), tag("dd", n)) for name, n in figures.items()))


def timeline(turn: Turn) -> Markup:
    """A row for each activation, on one clock, so that what overlapped lines up."""
    whole, rows = turn.clock() or 1, []

    def place_of(part: Timed) -> str:
        return f"left:{turn.clock(part.start) / whole:.2%};width:{turn.seconds(part) / whole:.2%}"

    for work in turn.works.values():
        bars = [tag("span.whole", style=place_of(work))]
        for part in work.calls.values() or [work]:
            seconds, place = turn.seconds(part), place_of(part)
            if isinstance(part, ModelCall):
                hint, act = f"{part.asked.model}, {duration(seconds)}", ["call", turn.number, part.asked.call]
                bars.append(action(f"model.{part.state}", act, style=place, title=hint, aria_label=hint))
            else:
                name = part.asked.name if isinstance(part, ToolCall) else work.name
                bars.append(tag(f"span.tool.{part.state}", style=place, title=f"{name}, {duration(seconds)}"))
        label = f"{work.name}{_repeat(work)}"
        name = tag(f"span.name.{'nested' if work.began.parent_call else ''}", label, title=label)
        rows.append(tag("div", name, tag("div.track", bars), tag("span.meta", duration(turn.seconds(work)))))
    legend = tag("span.gt-legend", tag("i.model"), "model", tag("i.tool"), "tool or code")
    return join([heading("Timeline", legend), tag("div.gt-timeline", rows)])


def _repeat(work: Work) -> str:
    """What tells one activation of an agent from its others."""
    rounds = [f" · round {number}" for number in work.began.rounds.values()]
    return "".join([*rounds, *(f" · item {index + 1}" for index in work.began.items.values())])


def calls(turn: Turn, chosen: str | None, request: Sequence[Mapping[str, Any]]) -> Markup:
    """The turn's model calls, with the chosen one opened."""
    rows, repeats = [], {call: _repeat(work) for work, call in turn.calls()}
    for number, call in enumerate(turn.model_calls(), 1):
        is_chosen = call.asked.call == chosen
        tokens = f"{call.reply.input_tokens:,} in · {call.reply.output_tokens:,} out · " if call.reply else ""
        row = action(
            "gt-row",
            ["call", turn.number, None if is_chosen else call.asked.call],
            dot(call.state),
            tag("b", f"{number}. {call.asked.agent}{repeats[call]}"),
            tag("span.meta", tokens, duration(turn.seconds(call))),
            aria_expanded=str(is_chosen).lower(),
        )
        rows.append(tag("div.gt-card.flush", row, is_chosen and _exchange(call, request)))
    return tag("div.gt-stack", rows) if rows else empty("forum", "Each model call will be listed here.")


def _exchange(call: ModelCall, request: Sequence[Mapping[str, Any]]) -> Markup:
    asked, answer = call.asked, {"text": call.text, "tool_calls": call.reply and call.reply.tool_calls}
    names = ", ".join(str(tool.get("name", "")) for tool in asked.tools)
    messages = [_message(message) for message in request]
    if len(messages) > 8:
        earlier = tag("summary", counted(len(messages) - 5, "earlier message"))
        messages[1:-4] = [tag("details.gt-fold", earlier, messages[1:-4])]
    return tag(
        "div.gt-exchange",
        heading("Request", tag("span.meta", asked.model)),
        messages,
        asked.tools and tag("details.gt-fold", tag("summary", f"Tools: {names}"), data(asked.tools)),
        asked.options and tag("details.gt-fold", tag("summary", "Schema and settings"), data(asked.options)),
        heading("Reply"),
        any(answer.values()) and _message({"role": "assistant", **answer}),
        call.error and callout(call.state, "", call.error),
    )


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
        head = tag(
            "div.head",
            tag("code", tag("b", name)),
            key and tag("span.gt-chip.key", str(key.schema)),
            name in editable and action("gt-link", ["fork", turn, name], "Edit and rerun"),
        )
        flow = key and tag(
            "dl.gt-flow",
            tag("dt", "Written by"),
            tag("dd", _names(key.writers, "the message" if is_input else "nobody")),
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
