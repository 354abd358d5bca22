"""Reads one reply in the ReAct text protocol: Thought, Action, Action Input, Final Answer.

Time is linear in the reply. `_LABEL` has only bounded repeats, so it does a fixed amount of work
at each position, and every other pattern is anchored and applied a fixed number of times.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from graphtroupe.custom import strip_thoughts


@dataclass(frozen=True)
class Action:
    tool: str
    input: str | dict[str, Any]
    """Named arguments if the model gave a JSON object, else its text, unquoted. Empty if it gave none."""
    text: str
    """The reply up to the end of the input, for the history: no invented observation or answer."""


@dataclass(frozen=True)
class Answer:
    text: str


@dataclass(frozen=True)
class Malformed:
    problem: str
    """One sentence for the reminder."""


_LABEL = re.compile(
    r"""
    (?: (?P<line>^[ \t>#-]{0,12}(?:\d{1,2}[.)][ ])?) | (?<=[\s。]) )
    (?P<mark>[*_`]{0,3})
    (?: (?P<input>action[ _]?input|(?:行动|动作)输入) | (?P<action>action|行动|动作)
      | (?P<answer>final[ _]?answer|最终答案|最终回答) | (?P<other>thought|observation|response|思考|观察) )
    (?:[ ]?\d{1,2}+(?!:\d))?
    (?: (?P=mark)[ \t]{0,3}[:：] | [ \t]{0,3}[:：](?:[ ]?(?=[*_`])(?P=mark))? )
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_TOOL = re.compile(r"""[\s*`"'“‘\[]*+(?P<name>\w[\w.-]*+)[*`"'”’\]]*+""")
_NO_TOOL = re.compile(r"[\s*`(]*+(?:none|n/a|null|no action|无)(?![\w-])", re.IGNORECASE)
_ANSWER_AS_TOOL = re.compile(r"[\s*`]*+final[ _]?answer\b", re.IGNORECASE)
_FENCED = re.compile(r"```(?:[\w-]*+[ \t]*+\n)?(.*?)```", re.DOTALL)
_KEYWORD = re.compile(r"""(\w++)[ ]?=[ ]?("[^"]*+"|'[^']*+')""")
_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "‘": "’", "「": "」", "**": "**"}


def parse(text: str) -> Action | Answer | Malformed:
    """What the reply asks for. Of an action and an answer, the first counts."""
    text = _unwrapped(strip_thoughts(text).replace("\r\n", "\n").removeprefix("\ufeff").strip())
    # In mid-line only a capital makes a label: "the next action: ..." is prose.
    labels = [found for found in _LABEL.finditer(text) if _starts_line(found) or _is_capitalised(found)]
    answer = None
    for index, label in enumerate(labels):
        following = labels[index + 1] if index + 1 < len(labels) else None
        if label["answer"]:
            if _starts_line(label):
                answer = label
                break
            answer = answer or label
        elif label["action"] and (_starts_line(label) or (following and following["input"])):
            named = text[label.end() : following.start() if following else len(text)]
            if not _NO_TOOL.match(named) and (named.strip() or not (following and following["answer"])):
                return _action(text, label, labels[index + 1 :])
    if answer:
        return _answer(text[answer.end() :])
    return Malformed('The reply has neither an "Action:" nor a "Final Answer:".')


def _starts_line(label: re.Match[str]) -> bool:
    return label["line"] is not None


def _is_capitalised(label: re.Match[str]) -> bool:
    return not label[0].lstrip("*_`")[0].islower()


def _unwrapped(text: str) -> str:
    """Some models put their whole reply in quotes, or in a code block."""
    inside = text[1:-1]
    if _QUOTES.get(text[:1]) == text[-1:] != "`" and (label := _LABEL.match(inside)):
        return text if inside.startswith(text[-1], label.end()) else inside.strip()
    first, _, rest = text.partition("\n")
    wrapped = first.startswith("```") and rest.endswith("\n```") and _LABEL.match(rest)
    return rest.removesuffix("```").strip() if wrapped else text


def _answer(text: str) -> Answer | Malformed:
    return Answer(text.strip()) if text.strip() else Malformed('Nothing follows "Final Answer:".')


def _action(text: str, label: re.Match[str], later: list[re.Match[str]]) -> Action | Answer | Malformed:
    end = later[0].start() if later else len(text)
    given = later[0] if later and later[0]["input"] else None
    if given and _ANSWER_AS_TOOL.match(text, label.end(), end):
        return _answer(text[given.end() :])
    tool = _TOOL.match(text, label.end(), end)
    if not tool:
        return Malformed('"Action:" names no tool.')
    name = tool["name"].rstrip(".")
    if given:
        value, end = _input(text, given.end(), later[1:])
        return Action(name, value, text[:end].rstrip())
    rest = text[tool.end() : end].partition("\n")[0]
    kept = text[: tool.end() + len(rest)].rstrip()
    call = rest.strip(" \t`*.")
    if not call:
        return Action(name, "", kept)
    if call[0] + call[-1] not in ("()", "[]", "（）"):
        return Malformed('Put only the name of the tool after "Action:", and add "Action Input:".')
    inside = call[1:-1].strip()
    keyword = _KEYWORD.fullmatch(inside)
    return Action(name, {keyword[1]: keyword[2][1:-1]} if keyword else _value(inside), kept)


def _input(text: str, start: int, later: list[re.Match[str]]) -> tuple[str | dict[str, Any], int]:
    """The input that begins at `start`, and where it ends."""
    first = len(text) - len(text[start:].lstrip())
    # JSON and code blocks say where they end, and may hold words that look like labels.
    if fenced := _FENCED.match(text, first):
        return _value(fenced[1].strip()), fenced.end()
    if decoded := _json(text, first):
        value, end = decoded
        if isinstance(value, dict) or not text[end:].partition("\n")[0].strip():
            return decoded
    end = later[0].start() if later else len(text)
    return _value(text[start:end].strip()), end


def _value(text: str) -> str | dict[str, Any]:
    for _ in range(3):  # As in **`"Paris"`**.
        decoded = _json(text, 0)
        if decoded and decoded[1] == len(text):
            return decoded[0]
        for opening, closing in _QUOTES.items():
            inside = text[len(opening) : -len(closing)]
            if text == opening + inside + closing and closing not in inside:
                text = inside.strip()
                break
    return text


def _json(text: str, start: int) -> tuple[str | dict[str, Any], int] | None:
    if text.startswith(("{", '"'), start):
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # It must be fit to store.
            return value, end
    return None
