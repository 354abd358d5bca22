"""The first page: every graph on offer, grouped by pattern."""

import linecache
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphs.catalogue import DESIGNS, PATTERNS, Pattern
from graphtroupe.display.diagram import diagram
from graphtroupe.display.markup import code, tag
from graphtroupe.errors import GraphtroupeError, Problem, WiringError
from graphtroupe.storage.store import Conversation
from ui.backend import Backend
from ui.console import composer, submits
from ui.console.advice import for_page
from ui.console.catalogue import GraphEntry
from ui.console.components import action, callout, empty
from ui.console.state import Chat, navigate
from ui.console.widgets import html, plain, surface
from ui.formatting import counted

_OWN = Pattern("Your graphs", "Those that you named on the command line.")


def show(catalogue: Mapping[str, GraphEntry], backend: Backend) -> None:
    with st.container(key="gallery"):
        lead = "Pick one and send it a message. See who works, what each agent is told, and what it costs."
        html(tag("header.gt-hero", tag("h2", "Watch a team of agents work"), tag("p", lead)))
        if wanted := st.query_params.get("graph"):
            html(callout("failed", "", f'This console has no graph "{wanted}". Pick one below.'))
        for name, pattern in ((None, _OWN), *PATTERNS.items()):
            if own := [entry for entry in catalogue.values() if entry.pattern == name]:
                html(tag("div.gt-pattern", tag("h3", pattern.title), tag("p", pattern.when)))
                with st.grid(3, min_column_width=300):
                    for entry in own:
                        _card(entry, backend)


def conversations(
    catalogue: Mapping[str, GraphEntry], backend: Backend, **which: Any
) -> list[tuple[GraphEntry, Conversation]]:
    by_spec = {}
    for entry in catalogue.values():
        try:
            by_spec[entry.load().spec if entry.pattern is None else entry.spec] = entry
        except GraphtroupeError:
            continue  # Its card says why.
    rows = backend.conversations(targets=list(by_spec), **which)
    return [(by_spec[row.target], row) for row in rows if row.target in by_spec]


def problems(error: GraphtroupeError) -> Markup:
    if not isinstance(error, WiringError):
        return callout("failed", "This cannot be opened", for_page(str(error)))
    title = counted(len(error.problems), "wiring problem")
    lead = callout("failed", title, "No model was called. Mend the file and save it, and this page reloads.")
    return tag("div.gt-stack", lead, map(_problem, error.problems))


def _problem(problem: Problem) -> Markup:
    file, _, line = (problem.source or "").rpartition(":")
    quoted = linecache.getline(file, int(line)).strip() if line.isdigit() else ""
    place = file and tag("span.meta", f"{Path(file).name}, line {line}", title=file)
    return tag(
        "div.gt-card",
        tag("div.head", tag("b", " › ".join(problem.path)), place),
        tag("p", problem.message),
        quoted and code(quoted, "python"),
        tag("p", tag("b", "Fix: "), problem.fix),
    )


def design(entry: GraphEntry) -> Markup:
    """What a scenario's design is good for, and where it is weak."""
    if not (found := entry.pattern and DESIGNS[entry.name]):
        return Markup()
    facts = {"Use": found.use, "Strength": found.strength, "Weakness": found.weakness}
    rows = tag("dl.gt-flow", ((tag("dt", name), tag("dd", text)) for name, text in facts.items()))
    return tag("div.gt-design", tag("span.gt-chip.route", found.title), rows)


def _card(entry: GraphEntry, backend: Backend) -> None:
    def try_sample(text: str, snapshot: submits.PageSnapshot) -> None:
        if not composer.send_sample(Chat(backend, entry, entry.load(), None), text, snapshot):
            refusal = st.session_state["refusal"]
            navigate(entry.name)  # Only now, or Back would lead to a chat that was never shown.
            st.session_state["refusal"] = refusal

    def read_source() -> None:
        navigate(entry.name)
        st.session_state["view"] = "Source"

    name = entry.name.encode().hex()  # Safe in a key, whatever the file is called.
    with st.container(key=f"card-{name}", height="stretch", gap="xsmall"):
        try:
            picture, samples = diagram(entry.load().graph, compact=True), entry.samples
        except GraphtroupeError:
            picture, samples = empty("error", "It does not load. Open it to see why."), ()
        cover = action("gt-cover", ["go", entry.name], picture, aria_label=f"Open {entry.title}")
        about = tag("h4", entry.title), tag("p", entry.summary), design(entry)
        surface(tag("div.gt-offer", cover, about), f"cover-{name}")
        with st.container(key=f"samples-{name}", gap="xxsmall", height="stretch"):
            for index, text in enumerate(samples):
                key = f"sample-{entry.name}-{index}"
                st.button(
                    plain(text),
                    key,
                    on_click=try_sample,
                    args=(text, submits.snapshot()),
                    width="stretch",
                    wrap=False,
                )
        with st.container(horizontal=True, horizontal_alignment="distribute", key=f"links-{name}"):
            st.button(
                "Source", f"source-{name}", icon=":material/code:", type="tertiary", on_click=read_source
            )
            st.button(
                "Open",
                f"open-{entry.name}",
                icon=":material/arrow_forward:",
                icon_position="right",
                type="tertiary",
                on_click=navigate,
                args=(entry.name,),
            )
