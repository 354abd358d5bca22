"""Prints a run's events as they come: each agent's work under its name."""

import json
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from graphtroupe import events
from graphtroupe.events import Event
from graphtroupe.models.choice import choose
from graphtroupe.sessions.timeline import Spending, Timeline
from graphtroupe.settings import load_settings
from ui.cli.output import DIM, RED, YELLOW, is_terminal, one_line
from ui.cli.screen import Screen
from ui.formatting import choice_text, counted, token_counts

_ARGUMENT_CHARS, _RESULT_CHARS, _BAR_CHARS = 200, 160, 20
_STOPPED = "Stopped."  # The terminal has echoed "^C" by then, so the reply cannot be erased cleanly.


def as_call(name: str, args: Mapping[str, Any]) -> str:
    given = (f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in args.items())
    return f"{name}({', '.join(given)})"


class EventPrinter:
    """One reply streams at a time. What other branches do meanwhile is shown when it ends.

    Args:
        told: What was said about models in earlier turns, and need not be said again.
        quiet: Show only the remarks on stderr, not the agents' work.
        verbose: Also show what each model call used and returned beside its text.
    """

    def __init__(self, told: set[str], *, quiet: bool = False, verbose: bool = False) -> None:
        self._screen = Screen()
        self._told, self._quiet, self._verbose = told, quiet, verbose
        self._streaming: tuple[str, str] | None = None
        self._held: list[Event] = []
        self._timeline = Timeline()
        """Of what was shown so far."""
        self._shown_calls: set[tuple[str, str]] = set()
        self._progress: tuple[str, int] | None = None

    def show(self, event: Event) -> None:
        waiting = deque([event])
        while waiting:
            event = waiting.popleft()
            if self._streaming and self._streaming != (event.span, getattr(event, "call", None)):
                self._held.append(event)
                continue
            self._timeline.add(event)
            self._remark(event)
            if not self._quiet:
                self._work(event)
            if not self._streaming:
                waiting.extendleft(reversed(self._held))
                self._held.clear()

    def finish(self, reply: str | None) -> None:
        """Show what was held back, and the reply if no agent has said it, as in a hand-written graph."""
        while self._streaming:
            span, call = self._streaming
            self.show(events.ModelFinished(span=span, call=call, error=_STOPPED))
        activations = self._timeline.activations.values()
        answers = [each.answer for each in activations if each.answer]
        said = [*answers, *(each.draft for each in activations)]
        joins_branches = sum(answer.strip() in (reply or "") for answer in answers) > 1
        if reply and not (self._quiet or joins_branches or any(_says(text, reply) for text in said)):
            self._screen.heading("reply", "reply")
            self._screen.reply(reply, whole=True)
        self._screen.close()

    def _remark(self, event: Event) -> None:
        match event:
            case events.ModelStarted(model=model):
                self._once(f"Model: {model}", DIM)
                if model.partition(":")[0] == "local":
                    self._warn_of_embedded_model()
                self._screen.status(f"{event.agent or model} is working...")
            case events.ModelFinished():
                self._screen.status("")
            case events.Notice(text=text):
                self._screen.remark(f"Note: {text}", YELLOW)
            case events.Progress(from_code=True):
                self._show_progress_line(event)
            case events.Progress():
                self._warn_of_embedded_model()  # Before its download, which a key would spare.
                self._show_progress(event)

    def _warn_of_embedded_model(self) -> None:
        self._once(choose("local", load_settings()).note or "", YELLOW)

    def _once(self, text: str, style: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._screen.remark(text, style)

    def _work(self, event: Event) -> None:
        match event:
            case events.Text():
                self._streaming = event.span, event.call
                self._say(event, self._timeline.last_model_attempt[event.call].text, whole=False)
            case events.ModelFinished(error=error):
                if error is None:
                    self._say(event, event.text)
                elif self._streaming and error != _STOPPED:
                    self._screen.withdraw()
                self._streaming = None
                if self._verbose and not event.stopped and error != _STOPPED:
                    self._show_details(event)
            case events.AgentFinished(answer=answer):
                # A hook, a fallback or a `Step` gives an answer that no model streamed.
                if answer and not _says(self._timeline.activations[event.span].draft, answer):
                    self._say(event, answer)
                if event.exited_loop:
                    self._line(event, "-> exit_loop()")
            case events.ToolStarted():
                if (event.call, call := as_call(event.name, event.args)) not in self._shown_calls:
                    self._shown_calls.add((event.call, call))
                    self._line(event, f"-> {one_line(call, _ARGUMENT_CHARS)}")
            case events.ToolFinished():
                self._show_result(event)
                self._show_keys(event)
            case events.KeysWritten():
                self._show_keys(event)
            case events.QuestionAsked():
                self._screen.heading(event.call, f"{self._title(event)} asks")
                self._screen.reply(event.text, whole=True)
            case events.QuestionAnswered():
                self._line(event, f"<- the user: {' '.join([one_line(event.text), *event.attachments])}")
            case events.Transferred(to=to, kept=kept):
                self._line(event, f"-> {'stays with' if kept else 'transfers to'} {to}")
            case events.CaseChosen():
                self._line(event, f"-> {one_line(choice_text(event))}")
            case events.RoundEnded(outcome="exited"):
                self._line(event, f"ended after {counted(event.round, 'round')}")
            case events.RoundEnded(outcome="exhausted"):
                self._line(event, f"reached its cap of {counted(event.round, 'round')}", YELLOW)
            case events.ItemsListed(items=items):
                self._line(event, counted(len(items), "item"))
            case events.BranchSkipped(error=error):
                self._line(event, f"skipped: {one_line(error)}", YELLOW)

    def _title(self, event: Event) -> str:
        if (activation := self._timeline.activations.get(event.span)) is None:
            return event.agent
        started = activation.started
        caller = self._timeline.last_tool_attempt.get(started.parent_call or "")
        name = f"{self._title(caller.started)} > {started.agent}" if caller else started.agent
        items = [f"item {index + 1}" for index in started.items.values()]
        return ", ".join([name, *items, *(f"round {number}" for number in started.rounds.values())])

    def _head(self, event: Event) -> None:
        self._screen.heading(event.span, self._title(event) or "graph")

    def _say(self, event: Event, text: str, *, whole: bool = True) -> None:
        if text.strip():
            self._head(event)
            self._screen.reply(text, whole=whole)

    def _line(self, event: Event, text: str, *style: str) -> None:
        self._head(event)
        self._screen.line(f"  {text}", *style)

    def _show_result(self, event: events.ToolFinished) -> None:
        if event.error:
            self._line(event, f"<- {event.name} failed: {one_line(event.error)}", RED)
        elif event.sources:
            self._line(event, f"<- {event.name}: {counted(len(event.sources), 'source')}")
        else:
            self._line(event, f"<- {event.name}: {one_line(event.result, _RESULT_CHARS)}")
        self._show_sources(event, event.sources)

    def _show_keys(self, event: events.ToolFinished | events.KeysWritten) -> None:
        for name, value in event.keys.items():
            self._line(event, one_line(f"{name} = {json.dumps(value, ensure_ascii=False)}", _RESULT_CHARS))

    def _show_details(self, event: events.ModelFinished) -> None:
        for line in event.thoughts.splitlines():
            if line.strip():
                self._line(event, f"thought: {line}")
        for tool in event.provider_tools:
            call = one_line(f"{tool['name']} {json.dumps(tool['args'], ensure_ascii=False)}", _ARGUMENT_CHARS)
            self._line(event, f"-> the provider ran {call}")
            if tool["result"]:
                self._line(event, f"<- {tool['name']}: {one_line(tool['result'], _RESULT_CHARS)}")
        if event.sources:
            self._line(event, f"rests on {counted(len(event.sources), 'source')}")
            self._show_sources(event, event.sources)
        if event.answered:
            self._line(event, f"tokens: {token_counts(Spending().add(event))}")
        if event.error:
            self._line(event, f"discarded: {one_line(event.error)}", YELLOW)

    def _show_sources(self, event: Event, sources: Sequence[Mapping[str, str]]) -> None:
        for source in sources:
            title = "" if source["title"] == source["url"] else f"{one_line(source['title'], 80)}  "
            self._line(event, f"   {title}{one_line(source['url'])}")

    def _show_progress_line(self, event: events.Progress) -> None:
        line = one_line(f"{event.agent}: {event.label}")
        if is_terminal(sys.stderr):
            self._screen.status(line)
        elif self._progress != (line, 0):
            self._progress = line, 0
            self._screen.remark(line)

    def _show_progress(self, event: events.Progress) -> None:
        percent = min(100, 100 * event.done // event.total) if event.total else 0
        if is_terminal(sys.stderr):
            bar = ("#" * (percent * _BAR_CHARS // 100)).ljust(_BAR_CHARS, ".")
            self._screen.status(f"[{bar}] {percent}% {event.label}" if event.total else f"{event.label}...")
        elif self._progress != (step := (event.label, percent // 25)):
            self._progress = step
            self._screen.remark(f"{event.label}: {percent}%" if event.total else f"{event.label}...")


def _says(text: str, answer: str) -> bool:
    """Whether a model's text is the answer, apart from its layout, thoughts and fences around JSON."""
    text, answer = ("".join(part.split()) for part in (text.rpartition("</think>")[2], answer))
    return answer == text or (answer.startswith(("{", "[")) and answer in text)
