"""A turn's work as HTML: who did what, in the shape of the graph. No Streamlit here."""

import difflib
import functools
import re
from collections.abc import Sequence

from markupsafe import Markup

from graphtroupe.declare.template import as_text
from graphtroupe.display.markup import data, join, prose, tag
from graphtroupe.events import Notice, Progress
from graphtroupe.nodes.summary import summary_name
from graphtroupe.sessions.timeline import Activation, ModelCall, Timeline, ToolCall
from ui.console.advice import for_page, is_passing
from ui.console.components import action, callout, dot, heading, icon, source_links
from ui.console.outline import Branches, Items, Outline, Part, Rounds
from ui.formatting import brief, choice_text, counted, duration

_MOST_DIFF_LINES = 1000  # Comparing takes quadratic time.
_MOST_CHARS = 20_000  # Of a tool's result. The next model call's request has all of it.


def trace(outline: Outline, *, unfolded: bool) -> Markup:
    turn = outline.turn
    notices = _notices(turn, turn.notices)
    save = turn.status != "running" and action("gt-link", ["test", turn.number], "Save as a test")
    if not turn.activations and turn.status != "running":
        return join([notices, save])
    totals = [counted(turn.usage["model_calls"], "model call"), duration(turn.clock())]
    if tokens := turn.usage["input_tokens"] + turn.usage["output_tokens"]:
        totals.insert(1, counted(tokens, "token"))
    if turn.spending.model_calls:
        totals.insert(-1, turn.spending.cost_text)
    names = list(dict.fromkeys(activation.name for activation in turn.activations.values()))
    title = (
        "Working"
        if turn.status == "running"
        else names[0]
        if len(names) == 1
        else counted(len(turn.activations), "step")
    )
    summary = tag(
        "summary",
        tag("span.title", title),
        tag("span.meta", " · ".join(totals)),
        tag("span.links", save, action("gt-link", ["turn", turn.number], "Inspect")),
    )
    steps = _parts(outline, outline.top())
    progress = [_progress(step) for step in (turn.progress, *turn.progress_lines.values()) if step]
    return join([tag("details.gt-trace", summary, steps, open=unfolded), notices, progress])


def reply(turn: Timeline) -> Markup:
    text = prose(turn.reply) if turn.reply else tag("p.gt-muted", "The turn finished without a reply.")
    return tag("div.gt-reply", text, source_links(turn.sources()))


def _notices(turn: Timeline, texts: Sequence[str], span: str = "") -> list[Markup]:
    """One that tells of a wait is shown only until something else happens there."""
    current = None
    if turn.status == "running" and any(map(is_passing, texts)):
        there = (event for event in turn.distinct_events() if not span or event.span == span)
        latest = max(there, key=lambda event: event.time)
        current = latest.text if isinstance(latest, Notice) else None
    kept = (text for text in dict.fromkeys(texts) if text == current or not is_passing(text))
    return [callout("note", "", for_page(text)) for text in kept]


def _own_error(turn: Timeline, error: str | None, parent_call: str | None) -> str | None:
    """None if it is told further out: by the turn, or by the tool call that this work was for."""
    parent = turn.last_tool_attempt.get(parent_call or "")
    told = (turn.error or "", *turn.notices, (parent and parent.error) or "")
    return for_page(error) if error and not any(error in text for text in told) else None


def _parts(outline: Outline, parts: Sequence[Part]) -> Markup:
    drawn = []
    for part in parts:
        match part:
            case Activation():
                drawn.append(_activation(outline, part))
            case Branches():
                branches = tag("div.gt-branches", (_parts(outline, branch) for branch in part.branches))
                drawn.append(_group("call_split", part.name, "in parallel", branches))
            case Rounds():
                drawn.append(_rounds(outline, part))
            case Items():
                drawn.append(_items(outline, part))
    return tag("div.gt-parts", drawn)


def _group(sign: str, name: str, note: str, *body: object) -> Markup:
    return tag("div.gt-group", tag("div.head", icon(sign), tag("b", name), tag("span.meta", note)), *body)


def _rounds(outline: Outline, loop: Rounds) -> Markup:
    rounds = [
        tag("div.gt-round", heading(f"Round {number}"), _parts(outline, parts))
        for number, parts in loop.rounds.items()
    ]
    ending = {
        "exited": tag("div.gt-outcome.done", icon("check_circle"), f"Exited in round {max(loop.rounds)}"),
        "exhausted": tag(
            "div.gt-outcome.waiting", icon("warning"), f"Ran out of rounds: {loop.cap} gave no exit"
        ),
    }.get(loop.outcome or "")
    return _group("repeat", loop.name, f"at most {counted(loop.cap, 'round')}", rounds, ending)


def _items(outline: Outline, block: Items) -> Markup:
    rows = [
        tag(
            "details.gt-item",
            tag("summary", dot(item.state), tag("span", f"{number}. {brief(item.value, 300)}")),
            _parts(outline, item.parts),
            open=item.state not in (None, "done"),
        )
        for number, item in enumerate(block.items, 1)
    ]
    done = sum(item.state == "done" for item in block.items)
    return _group("checklist", block.name, f"{done} of {len(rows)} done", rows)


def _activation(outline: Outline, activation: Activation) -> Markup:
    turn, calls = outline.turn, [call for call in activation.calls if not call.redone]
    asked = [call for call in calls if isinstance(call, ModelCall)]
    tools = [call for call in calls if isinstance(call, ToolCall)]
    is_reply = activation.answer is not None and activation.answer == turn.reply
    # A `Parallel`'s reply is its branches' answers, one after another.
    in_reply = is_reply or bool(activation.answer and f"\n{activation.answer}\n" in f"\n{turn.reply or ''}\n")
    notices = _notices(turn, activation.notices, activation.started.span)
    body: list[object] = [*notices]
    for call in calls:
        if isinstance(call, ToolCall):
            body.append(_tool(outline, call))
        elif call.error or call.rejected:
            continue
        elif call.text and not (activation.answer is not None and call is asked[-1]):
            body.append(prose(call.text))
    nests = any(outline.under(tool) for tool in tools)
    troubled = activation.state not in ("done", "failed") or notices or any(tool.error for tool in tools)
    unfolded = bool(troubled) or nests or turn.status == "running"
    body.append(activation.answer and not (is_reply or (in_reply and unfolded)) and prose(activation.answer))
    draft = outline.draft_before(activation)
    size, diff = _changes(draft, activation.answer) if draft and activation.answer else (None, None)
    body.append(diff)
    if activation.finished and activation.answer is None:
        body += [data(value) for value in activation.finished.keys.values()]
    told = {name for tool in tools if tool.finished for name in tool.finished.keys}
    told.update(activation.finished.keys if activation.finished else ())
    body += [
        join([heading(f"Set {name}"), data(value)])
        for name, value in activation.keys.items()
        if name not in told
    ]
    own_error = _own_error(turn, activation.error, activation.started.parent_call)
    body.append(own_error and callout("failed", "", own_error))

    said = own_error or activation.answer or activation.draft
    preview = "" if in_reply else brief(re.sub(r"```\w*|\*\*|^#+ ", "", said[:1000], flags=re.MULTILINE), 240)
    summary = tag(
        "summary",
        dot(activation.state),
        tag("b", activation.name),
        tag("span.labels", _labels(activation, tools, is_reply), size),
        tag(
            "span.links",
            tag("span.meta", activation.end != activation.start and duration(turn.seconds(activation))),
            asked and action("gt-link", ["call", turn.number, asked[-1].index], "Request"),
        ),
        preview and tag("span.preview", preview),
    )
    inside = any(body) and tag("div.body", body)
    return tag(
        f"details.gt-work.{activation.state}", summary, inside, open=unfolded, data_id=activation.started.span
    )


def _labels(activation: Activation, tools: Sequence[ToolCall], is_reply: bool) -> Markup:
    labels = [tag("span.gt-chip.tool", icon("build"), name) for name in {t.started.name: 1 for t in tools}]
    if activation.transfer:
        verb = "stays with" if activation.transfer.kept else "transfers to"
        labels.append(tag("span.gt-chip.route", icon("forward"), f"{verb} {activation.transfer.to}"))
    for key, value in activation.keys.items():  # A flag's bare name would read as if it were true.
        labels.append(tag("span.gt-chip.key", f"→ {key}", isinstance(value, bool) and f": {brief(value)}"))
    if activation.choice:
        labels.append(tag("span.gt-chip.route", icon("alt_route"), choice_text(activation.choice)))
    if len(activation.path) > 1 and activation.name == summary_name(activation.path[-2]):
        labels.append(tag("span.gt-chip", icon("compress"), "summarises earlier turns"))
    if retries := sum(is_passing(text) and "Trying again" in text for text in activation.notices):
        labels.append(tag("span.gt-chip", icon("refresh"), f"retried {counted(retries, 'time')}"))
    if activation.finished:
        labels += [tag("span.gt-chip.route", "exit_loop")] * activation.finished.exited_loop
    labels += [tag("span.gt-chip", "skipped")] * activation.skipped + [
        tag("span.gt-chip", "reply")
    ] * is_reply
    return join(labels)


def _tool(outline: Outline, call: ToolCall) -> Markup:
    args = ", ".join(f"{name}={brief(value, 80)}" for name, value in call.started.args.items())
    summary = tag(
        "summary",
        dot(call.state),
        tag("code", tag("b", call.started.name), f"({args})"),
        tag("span.meta", duration(outline.turn.seconds(call))),
    )
    body = [heading("Arguments"), data(call.started.args)]
    if result := call.finished:
        cut = len(result.result) > _MOST_CHARS
        note = cut and tag("span.meta", f"the first {_MOST_CHARS:,} characters")
        if result.result != as_text({"error": call.error}):
            body += [heading("Result", note), data(result.result[:_MOST_CHARS])]
        body += [
            part for name, value in result.keys.items() for part in (heading(f"Set {name}"), data(value))
        ]
    nested = outline.under(call)
    return tag(
        "div.gt-tool",
        tag("details", summary, tag("div.body", body), data_id=call.started.call),
        nested and _parts(outline, nested),
        (error := _own_error(outline.turn, call.error, None)) and callout("failed", "", error),
    )


@functools.lru_cache(maxsize=64)
def _changes(before: str, after: str) -> tuple[Markup, Markup]:
    """How many lines changed, and the diff."""
    old, new = before.splitlines(), after.splitlines()
    if old == new:
        return tag("span.gt-chip", "unchanged"), Markup()
    if max(len(old), len(new)) > _MOST_DIFF_LINES:
        return Markup(), tag("p.gt-muted", "Too long to compare with its last draft.")
    lines = list(difflib.unified_diff(old, new, lineterm=""))[3:]
    kinds = {"+": "added", "-": "removed", "@": "gap"}
    rows = [tag(f"div.{kinds.get(line[0], '')}", "⋯" if line[0] == "@" else line) for line in lines]
    added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
    size = tag("span.gt-chip.size", tag("ins", f"+{added}"), tag("del", f"−{removed}"), title="Lines changed")
    summary, is_revision = (
        tag("summary", "Changes from its last draft"),
        any(line[0] == " " for line in lines),
    )
    return size, tag("details.gt-diff", summary, tag("pre", rows), open=is_revision)


def _progress(step: Progress) -> Markup:
    share = f"{step.done / step.total:.0%}" if step.total else ""
    bar = tag("progress", value=step.done if step.total else None, max=step.total)
    return tag("div.gt-progress", tag("span", step.label), tag("span.meta", share), bar)
