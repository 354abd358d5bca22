"""Picks the reply's text out of a run's events, as early as it is safe to show to an end user."""

import re
from collections.abc import Iterator, Sequence
from typing import assert_never

from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.options import Hooks
from graphtroupe.errors import ReplyWithdrawnError
from graphtroupe.events import Event, ModelStarted, Text
from graphtroupe.models.json_text import THINK_CLOSE, THINK_OPEN, strip_thoughts
from graphtroupe.sessions.result import Result
from graphtroupe.wiring import Site, Wiring, gives_answer, wiring_of

Path = tuple[str, ...]

# Their chat templates may write the opening tag, so their thoughts look like a reply until they end.
_UNMARKED_THOUGHTS = re.compile(r"(?!local:).*(deepseek|qwq|qwen|think|nemotron|glm|minimax|kimi)", re.I)


def repliers(wiring: Wiring | None) -> set[Path]:
    """The agents whose model's text is the turn's reply, whenever they run."""
    return set(_repliers(wiring.root)) if wiring and not _may_replace(wiring.hooks) else set()


def _repliers(site: Site) -> Iterator[Path]:
    block, last = site.block, site.children  # The turn may end in any case or sub-agent.
    if _may_replace(getattr(block, "hooks", None)):
        return
    match block:
        case Agent():  # What it writes before a call is no answer, and a call comes unannounced.
            can_call = site.tools or site.toolsets or site.exits or site.transfer_targets()
            if not can_call and site.schema and site.schema.annotation is str:
                yield site.path
        case Step():
            if block.output_key is None and gives_answer(block):
                yield from (site.path + inner for inner in repliers(wiring_of(site.graph)))
        case Sequential():  # Even a silent step after an agent may be there to reject its text.
            last = last[-1:]
        case Switch():
            pass
        case Loop() | Parallel() | ForEach() | Ask():
            return
        case _:
            assert_never(block)
    for child in last:
        yield from _repliers(child)


def _may_replace(hooks: Hooks | None) -> bool:
    return bool(hooks and (hooks.after_agent or hooks.after_model))


class ReplyText:
    """Gives the pieces of one run's reply. Joined, they are `Result.reply`, or else `rest` raises."""

    def __init__(self, wiring: Wiring | None, secrets: Sequence[str]) -> None:
        self._repliers, self._secrets = repliers(wiring), secrets
        self._sent: list[str] = []
        self._attempt: _Attempt | None = None
        self._repeated = ""
        """What earlier attempts have sent, and this one has yet to say again."""

    def add(self, event: Event) -> str:
        """The text that this event makes safe to send, which is mostly none."""
        if event.path not in self._repliers:
            return ""
        if isinstance(event, ModelStarted):
            is_plain = not (event.tools or _UNMARKED_THOUGHTS.match(event.model))  # A hook may add tools.
            self._attempt = _Attempt(event.call, self._secrets) if is_plain else None
            self._repeated = "".join(self._sent)
        if not (isinstance(event, Text) and self._attempt and event.call == self._attempt.call):
            return ""
        text = "" if event.from_code else self._attempt.add(event.text)
        known = min(len(text), len(self._repeated))
        if text[:known] != self._repeated[:known]:
            self._attempt = None
            return ""
        self._repeated = self._repeated[known:]
        self._sent.append(text[known:])
        return self._sent[-1]

    def rest(self, result: Result) -> str:
        """What was held back."""
        sent, reply = "".join(self._sent), result.reply or ""
        if reply.startswith(sent):
            return reply[len(sent) :]
        cause = "the answer changed" if result.status == "done" else f"the turn is {result.status}"
        raise ReplyWithdrawnError(
            f"The text so far is not the reply, because {cause}. Remove it, and show the stream's `result`."
        )


class _Attempt:
    """The part of one model call's text that losing its thoughts and masking its secrets cannot change."""

    def __init__(self, call: str, secrets: Sequence[str]) -> None:
        self.call, self._marks = call, (THINK_OPEN, THINK_CLOSE, *secrets)
        self._held, self._has_begun, self._has_thought, self._is_blocked = "", False, False, False

    def add(self, piece: str) -> str:
        if self._is_blocked:
            return ""
        self._held += piece
        if not self._has_begun and not self._pass_thoughts(len(piece)):
            return ""
        held = self._held
        found = [place for mark in self._marks if (place := held.find(mark)) >= 0]
        self._is_blocked = bool(found)
        text = held[: min([*found, self._start_of_mark()])].rstrip()
        self._held, self._has_begun = held[len(text) :], self._has_begun or bool(text)
        return text

    def _pass_thoughts(self, new: int) -> bool:
        """Drops thoughts that open the text. False while they go on."""
        if not self._has_thought and self._held[:100].lstrip("\ufeff \t\r\n").startswith(THINK_OPEN):
            if THINK_CLOSE not in self._held[-new - len(THINK_CLOSE) :]:
                return False
            thoughts, _, rest = self._held.partition(THINK_CLOSE)
            if not strip_thoughts(thoughts + THINK_CLOSE).strip("\ufeff"):  # Or it only speaks of the tags.
                self._held, self._has_thought = rest, True
        if self._has_thought:
            self._held = self._held.lstrip()
        return True

    def _start_of_mark(self) -> int:
        """Where the next piece might complete a tag or a secret."""
        held = self._held
        places = range(max(0, len(held) - max(map(len, self._marks))), len(held))
        return next((at for at in places if any(m.startswith(held[at:]) for m in self._marks)), len(held))
