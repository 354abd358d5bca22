"""Small turns that show what a model can do. Each takes the path of any other turn, through `Session`."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from graphtroupe import Agent, Session, build
from graphtroupe.common.secrets import redacted
from graphtroupe.errors import OutputError
from graphtroupe.events import Event, ModelFinished, ModelStarted, Notice, Progress, Text
from graphtroupe.models.choice import choose
from graphtroupe.sessions.result import Result
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import scratch_store
from ui.doctor.finding import Finding, failure
from ui.formatting import counted

_SECONDS = 60
_EMBEDDED_SECONDS = 300
_AGENT = "doctor"
_FOR_TOOLS = "Agents with tools or sub-agents need a model that supports tool calling. Choose one that does."
_FOR_SCHEMAS = "Agents with an output_schema need a stronger model, or a `fallback` answer."


class Capital(BaseModel):
    city: str
    on_a_river: bool


@dataclass
class ModelChecks:
    spec: str
    timeout: float | None
    """Seconds for each check, with its retries. None takes the default."""
    may_download: bool
    on_progress: Callable[[Progress], None]
    results: list[Result] = field(default_factory=list)

    def reply(self) -> Finding:
        def judge(result: Result) -> Finding:
            return Finding("ok", f'{self.spec} said "{" ".join(redacted(str(result.reply)).split())[:60]}".')

        return self._turn(Agent(_AGENT, "Answer in one word."), "Say hello.", judge)

    def streaming(self) -> Finding:
        pieces: list[Text] = []

        def judge(_: Result) -> Finding:
            count = sum(piece.call == pieces[-1].call for piece in pieces)  # Not an earlier attempt's.
            if count > 1:
                return Finding("ok", f"The reply came in {count} pieces.")
            fix = "Replies will show only when whole. If a proxy is in the way, turn off its buffering."
            return Finding("warning", "The reply came in one piece.", fix)

        agent = Agent(_AGENT, "Do as you are asked.")
        return self._turn(agent, "Count from 1 to 30, with commas.", judge, on_text=pieces.append)

    def tools(self) -> Finding:
        code = str(random.randrange(1000, 10_000))  # Only the tool's result can tell the model this.
        asked: list[int] = []

        def door_code(room: int) -> str:
            """Get the code for the door of a room."""
            asked.append(room)
            return f"The code is {code}."

        def judge(result: Result) -> Finding:
            if not asked:
                return Finding("failed", "The model answered without calling the tool.", _FOR_TOOLS)
            if 12 not in asked:
                return Finding("failed", "The model called the tool with the wrong argument.", _FOR_TOOLS)
            if code not in str(result.reply).replace(",", ""):
                return Finding("failed", "The model called the tool, but ignored its result.", _FOR_TOOLS)
            return Finding("ok", "The model called a tool and used its result.")

        agent = Agent(_AGENT, "Look up door codes with your tool, then tell the code.", tools=[door_code])
        return self._turn(agent, "What is the door code of room 12?", judge, if_refused=_FOR_TOOLS)

    def schema(self) -> Finding:
        agent = Agent(_AGENT, "Describe the capital of the country.", output_schema=Capital)
        fits = Finding("ok", "The answer fitted its schema.")
        return self._turn(agent, "France", lambda _: fits, if_refused=_FOR_SCHEMAS)

    def _needs_download(self) -> bool:
        provider, _, name = self.spec.partition(":")
        if provider != "local":
            return provider == "huggingface"  # LangChain runs these in the process.
        from graphtroupe.models.local import check_installed, files

        check_installed()
        return files.needs_download(name or None)

    def _turn(
        self,
        agent: Agent,
        message: str,
        judge: Callable[[Result], Finding],
        *,
        on_text: Callable[[Text], None] | None = None,
        if_refused: str | None = None,
    ) -> Finding:
        choose(self.spec, load_settings())
        if not self.may_download and self._needs_download():
            return Finding(
                "skipped",
                f"{self.spec} would have to be downloaded, which may take several gigabytes.",
                "Add --download to allow that, or put GOOGLE_API_KEY in .env to use Gemini instead.",
            )
        with scratch_store(), only_model(self.spec):
            session = Session(build(agent), model=self.spec)
            result = self._send(session, message, on_text)
            events = session.events()
        self.results.append(result)
        finding = judge(result) if result.status == "done" else self._failure(result, events, if_refused)
        notes = dict.fromkeys(event.text for event in events if isinstance(event, Notice))
        return replace(finding, notes=list(notes))

    def _send(self, session: Session, message: str, on_text: Callable[[Text], None] | None) -> Result:
        deadline = threading.Timer(self._seconds, session.stop)

        def listen(event: Event) -> None:
            if isinstance(event, Progress):
                self.on_progress(event)
            elif isinstance(event, ModelStarted) and deadline.ident is None:
                deadline.start()
            elif isinstance(event, Text) and on_text:
                on_text(event)

        if not self._embedded:  # The embedded model's time starts once it is downloaded and loaded.
            deadline.start()
        try:
            # A listener makes a model stream. The embedded one always does.
            return session.send(message, on_event=listen if on_text or self._embedded else None)
        finally:
            deadline.cancel()

    @property
    def _embedded(self) -> bool:
        return self.spec.partition(":")[0] == "local"

    @property
    def _seconds(self) -> float:
        return self.timeout or (_EMBEDDED_SECONDS if self._embedded else _SECONDS)

    def _failure(self, result: Result, events: list[Event], if_refused: str | None) -> Finding:
        if result.status == "stopped":
            attempts = [e for e in events if isinstance(e, ModelFinished) and e.error and not e.stopped]
            last = f" After {counted(len(attempts), 'attempt')}: {attempts[-1].error}" if attempts else ""
            first = "Try a hosted model" if self._embedded else "Check the network and base URL"
            fix = f"{first}. If it is only slow or busy, raise --timeout."
            return Finding("failed", f"{self.spec} gave no answer within {self._seconds:g} s.{last}", fix)
        error = str(result.error).removeprefix(f'Agent "{_AGENT}" failed: ')
        finding = failure(error, if_refused or "Check the model's name, its key and the base URL.")
        # The usual advice is to check the agent, and this one is not the user's.
        if isinstance(result.exception, OutputError) or "refused the request" in finding.detail:
            unclear = "Check the model's name, and that GRAPHTROUPE_THINKING suits it."
            return replace(finding, fix=finding.fix if "GRAPHTROUPE_" in error else if_refused or unclear)
        return finding


@contextmanager
def only_model(spec: str) -> Iterator[None]:
    """Make it its own fallback. Another would answer in its place, and might start a download."""
    before = {name: os.environ.get(name) for name in ("GRAPHTROUPE_MODEL", "GRAPHTROUPE_FALLBACK_MODEL")}
    os.environ.update(dict.fromkeys(before, spec))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
