"""The page that runs a case file on the current graph."""

from pathlib import Path

import streamlit as st
from markupsafe import Markup

from graphtroupe.common.money import dollars
from graphtroupe.display.markup import join, tag
from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.evals.bundle import load_bundle
from graphtroupe.evals.loading import check_names, load_cases
from graphtroupe.evals.running import Trial
from ui.console import eval_runs
from ui.console.advice import for_page
from ui.console.components import action, callout, dot, heading
from ui.console.eval_runs import EvalRun
from ui.console.state import Chat, open_evals
from ui.console.submits import digest
from ui.console.widgets import html, surface
from ui.formatting import brief, counted, duration

_REDRAW_SECONDS = 0.5
_MOST_ROWS = 300
_ENDINGS = (".yaml", ".yml", ".evalset.json", ".test.json")
_UPLOADED = " (uploaded)"
_DOTS = {"passed": "done", "failed": "failed", "unscored": "waiting"}


def show(chat: Chat) -> None:
    run = eval_runs.last(chat.entry.spec)
    running = bool(run and run.running)
    lead = "Run a case file on this graph. Tools really run, and model calls are paid for."
    if chat.backend.server:
        lead += " The cases run on this computer, with its keys, and not on the server."
    with st.container(key="evals"):
        html(tag("header.gt-hero", tag("h2", "Evals"), tag("p", lead)))
        _form(chat, run, running)
        if run:
            (_follow if running else _results)(chat, run, running)


def banner(chat: Chat) -> None:
    """Says that the conversation is a case's, if it is, and why the case failed."""
    if not isinstance(chat.backend, eval_runs.ScratchBackend):
        return
    run = eval_runs.last(chat.entry.spec)
    own = [trial for trial in run.trials if trial.thread == chat.session.thread] if run else []
    note = tag("p.gt-muted", "An eval case. It is not in History, and the next run replaces it.")
    with st.container(key="eval-banner", horizontal=True, vertical_alignment="center"):
        html(tag("div.gt-verdict", note, map(_reasons, own)))
        sign, name = ":material/arrow_back:", chat.entry.name
        st.button("Back to the results", icon=sign, type="tertiary", on_click=open_evals, args=(name,))


def _form(chat: Chat, run: EvalRun | None, running: bool) -> None:
    state, graph, found = st.session_state, chat.target.graph, _case_files(chat)
    picked, uploaded = (f"eval-{what}-{digest(chat.entry.spec)}" for what in ("file", "upload"))
    after = run.id if run else None

    def start() -> None:
        try:
            if files := state.get(uploaded):
                name, cases = load_bundle({file.name: file.getvalue() for file in files}, graph)
                name += _UPLOADED
            elif (name := state.get(picked, "")) in found:
                check_names(cases := load_cases(found[name]), graph)
            elif run and name == run.file:
                check_names(cases := [trial.case for trial in run.trials], graph)
            else:
                raise UsageError("Upload a case file first. Save as a test, on any turn, makes one.")
            eval_runs.start(chat.entry.spec, EvalRun(chat.target, name, cases, chat.model), after)
        except GraphtroupeError as error:
            state["refusal"] = error
        else:
            state.pop("refusal", None)

    # The upload field is emptied by a reload, and by a visit to a case.
    if names := [*found, *([run.file] if run and run.file.endswith(_UPLOADED) else [])]:
        first = names.index(run.file) if run and run.file in names else 0
        st.selectbox("Case file", names, first, key=picked, disabled=bool(state.get(uploaded)))
    label = "Or upload one" if names else "Upload a case file"
    st.file_uploader(f"{label}, with any files that it attaches", key=uploaded, accept_multiple_files=True)
    with st.container(horizontal=True):  # Side by side, or the second half of a double click would stop it.
        key = f"eval-run-{after}"  # New after each run, so that a late click misses.
        st.button("Run", key, icon=":material/play_arrow:", type="primary", on_click=start, disabled=running)
        if run and running:
            st.button("Stop", f"eval-stop-{after}", icon=":material/stop:", on_click=run.stop)
    if refusal := state.get("refusal"):
        html(callout("failed", "", for_page(str(refusal))))


def _case_files(chat: Chat) -> dict[str, Path]:
    """Those beside a user's graph, or a scenario's own."""
    folder, patterns = chat.target.path.parent, ["*", "eval*/*", "tests/eval*/**/*"]
    if chat.entry.pattern:
        folder, patterns = folder.parent / "evals", [f"{chat.entry.name}.*"]
    paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return {
        path.relative_to(folder).as_posix(): path for path in paths if path.name.lower().endswith(_ENDINGS)
    }


def _results(chat: Chat, run: EvalRun, running: bool) -> None:
    if running and not run.running:
        st.rerun()
    total, done = len(run.trials), sum(trial.finished for trial in run.trials)
    passed, spent = sum(trial.outcome == "passed" for trial in run.trials), run.spending
    out_of = done if running else total  # As on the command line, a case that never ran has not passed.
    figures = {
        "Pass rate": f"{passed * 100 // out_of}%" if out_of else "–",
        "Passed": f"{passed} of {out_of}",
        "Tokens in": f"{spent.input_tokens:,}",
        "Tokens out": f"{spent.output_tokens:,}",
        "Cost": dollars(spent.cost) if spent.model_calls else "–",
    }
    parts = [heading(run.file, tag("span.meta", run.model))]
    if running:
        label = "Stopping" if run.stopped else run.progress.label if run.progress else "Running"
        bar = tag("progress", value=done, max=total, aria_label="Cases done")
        parts.append(tag("div.gt-progress", tag("span", label), tag("span.meta", f"{done} of {total}"), bar))
    elif done < total:
        left = f"{counted(total - done, 'case')} did not finish, and did not pass."
        parts.append(callout("stopped", "Stopped", left, run.error and f" {run.error}"))
    parts.append(tag("dl.gt-totals", (tag("div", tag("dt", k), tag("dd", v)) for k, v in figures.items())))
    # In the end the failures come first. Until then, no row moves under the pointer.
    trials = run.trials if running else sorted(run.trials, key=lambda trial: trial.outcome != "failed")
    parts += [_row(chat, trial, running) for trial in trials[:_MOST_ROWS]]
    if more := trials[_MOST_ROWS:]:
        parts.append(tag("p.gt-muted", f"And {counted(len(more), 'more case')}."))
    surface(tag("div.gt-stack", parts), "eval-results")


_follow = st.fragment(_results, run_every=_REDRAW_SECONDS)


def _row(chat: Chat, trial: Trial, running: bool) -> Markup:
    state, facts = _DOTS.get(trial.outcome), [str(trial.outcome)]
    if trial.finished:
        tokens = trial.usage["input_tokens"] + trial.usage["output_tokens"]
        cost = "cost unknown" if trial.cost is None else dollars(trial.cost)
        facts += [counted(tokens, "token"), cost, duration(trial.seconds)]
    elif trial.thread:
        state = "running" if running else "stopped"
        facts = [state]
    name = brief(trial.case.name, 120)
    # A case that was refused before its first turn has no conversation.
    link = trial.turns and action(
        "gt-link", ["go", chat.entry.name, trial.thread], "Open", aria_label=f"Open {name}"
    )
    head = tag("div.head", dot(state), tag("b", name, dir="auto"), tag("span.meta", " · ".join(facts), link))
    return tag("div.gt-card.gt-case", head, _reasons(trial))


def _reasons(trial: Trial) -> Markup:
    reasons = [
        join(
            [
                tag("b", f"Turn {c.turn}, " if c.turn and trial.case.turns[1:] else "", c.kind),
                ": ",
                for_page(c.problem or ""),
            ]
        )
        for c in trial.problems
    ]
    if trial.case.unscored:
        reasons.append(join(["Not scored here: ", ", ".join(trial.case.unscored)]))
    return join(tag("p", reason) for reason in reasons)
