"""Turns the events of a run into each agent's work under its name."""

import json
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

from graphtroupe import events
from graphtroupe.events import Event
from graphtroupe.models.choice import choose
from graphtroupe.settings import load_settings
from ui.cli.output import DIM, RED, YELLOW, is_terminal, one_line
from ui.cli.screen import Screen
from ui.words import counted

_ARGUMENT_CHARS, _RESULT_CHARS, _BAR_CHARS = 200, 160, 20
_STOPPED = "Stopped."  # The terminal has echoed "^C" by then, so the reply cannot be erased cleanly.


def as_call(name: str, args: Mapping[str, Any]) -> str:
    given = (f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in args.items())
    return f"{name}({', '.join(given)})"


class Transcript:
    """One reply streams at a time. What other branches do meanwhile is shown when it ends.

    Args:
        told: What was said about models in earlier turns, and need not be said again.
        quiet: Show only the remarks on stderr, not the agents' work.
    """

    def __init__(self, told: set[str], *, quiet: bool = False) -> None:
        self._screen = Screen()
        self._told, self._quiet = told, quiet
        self._streaming: tuple[str, str] | None = None
        self._held: list[Event] = []
        self._titles: dict[str, str] = {}
        self._callers: dict[str, str] = {}
        self._calls: dict[str, str] = {}
        """Each tool call as it was last shown."""
        self._texts: dict[str, str] = {}
        """Each span's latest reply."""
        self._answers: list[str] = []
        self._progress: tuple[str, int] | None = None

    def show(self, event: Event) -> None:
        waiting = deque([event])
        while waiting:
            event = waiting.popleft()
            if self._streaming and self._streaming != (event.span, getattr(event, "call", None)):
                self._held.append(event)
                continue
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
        said = [*self._answers, *self._texts.values()]
        joins_branches = sum(answer.strip() in (reply or "") for answer in self._answers) > 1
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
            case events.AgentStarted():
                self._titles[event.span] = self._title(event)
            case events.ModelStarted():
                self._texts[event.span] = ""
            case events.Text(text=text):
                self._streaming = event.span, event.call
                self._texts[event.span] = self._texts.get(event.span, "") + text
                self._say(event, self._texts[event.span], whole=False)
            case events.ModelFinished(error=None):
                self._streaming, self._texts[event.span] = None, event.text
                self._say(event, event.text)
            case events.ModelFinished(error=error):
                if self._streaming and error != _STOPPED:
                    self._screen.withdraw()
                self._streaming, self._texts[event.span] = None, ""
            case events.AgentFinished(answer=answer):
                if answer:  # A hook, a fallback or a `Step` gives one that no model streamed.
                    self._answers.append(answer)
                    if not _says(self._texts.get(event.span, ""), answer):
                        self._say(event, answer)
                if event.exited_loop:
                    self._line(event, "-> exit_loop()")
            case events.ToolStarted():
                self._callers[event.call] = self._titles.get(event.span, event.agent)
                call = as_call(event.name, event.args)
                if self._calls.get(event.call) != call:
                    self._calls[event.call] = call
                    self._line(event, f"-> {one_line(call, _ARGUMENT_CHARS)}")
            case events.ToolFinished():
                self._show_result(event)
            case events.Transferred(to=to, kept=kept):
                self._line(event, f"-> {'stays with' if kept else 'transfers to'} {to}")
            case events.RoundEnded(outcome="exited"):
                self._line(event, f"ended after {counted(event.round, 'round')}")
            case events.RoundEnded(outcome="exhausted"):
                self._line(event, f"reached its cap of {counted(event.round, 'round')}", YELLOW)
            case events.ItemsListed(items=items):
                self._line(event, counted(len(items), "item"))
            case events.BranchSkipped(error=error):
                self._line(event, f"skipped: {one_line(error)}", YELLOW)

    def _title(self, event: events.AgentStarted) -> str:
        caller = self._callers.get(event.parent_call or "")
        rounds = [f"round {number}" for number in event.rounds.values()]
        items = [f"item {index + 1}" for index in event.items.values()]
        return ", ".join([f"{caller} > {event.agent}" if caller else event.agent, *items, *rounds])

    def _head(self, event: Event) -> None:
        self._screen.heading(event.span, self._titles.get(event.span) or event.agent or "graph")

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
        for source in event.sources:
            title = "" if source["title"] == source["url"] else f"{one_line(source['title'], 80)}  "
            self._line(event, f"   {title}{one_line(source['url'])}")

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
