"""What a search matches: the words that were said, in a form that both databases index alike.

A word is a run of text between spaces. It is stored as tokens, each with a space before it. A token is a
run of letters and digits, or any one other character, so Chinese needs no dictionary and `%` is just text.
A search word matches a stored word that holds it from the start of a token.
"""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

SAID = {
    "TurnStarted": ("message", "attachments"),
    "QuestionAsked": ("text",),
    "QuestionAnswered": ("text", "attachments"),
    "AgentFinished": ("answer",),
    "TurnEnded": ("reply",),
}
# The lengths keep a token and a row within the limits of Postgres's tsvector.
_WORD = re.compile(r"[^\s\0\ud800-\udfff]{1,10000}")
_ROW = re.compile(r".{1,100000}(?:\n|\Z)", re.DOTALL)
# Most scripts from Thai on put no spaces between words. Vietnamese and Greek letters lie among them.
_TOKEN = re.compile(r"[^\W_\u0e00-\u1dff\u2000-\U0010ffff]{1,100}|.")
# In their full-width forms, marks are tokens to both indexes, and syntax to neither.
_MARKS = str.maketrans(
    {mark: ord(mark) + 0xFEE0 for mark in string.punctuation}
    | dict.fromkeys("\u2018\u2019", 0xFF07)
    | dict.fromkeys("\u201c\u201d", 0xFF02)
    | dict.fromkeys(map(chr, [*range(32), 127]), 0xFFFD)
)


def words_in(texts: Iterable[str]) -> set[str]:
    found = set(_WORD.findall(unicodedata.normalize("NFKC", " ".join(texts)).casefold()))
    return {
        " " + (word if len(word) <= 100 and word.isascii() and word.isalnum() else _spaced(word))
        for word in found
    }


def _spaced(word: str) -> str:
    return " ".join(_TOKEN.findall(word.translate(_MARKS)))


def said_in(events: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """The messages, questions and answers among a turn's stored events, and the attachments' names."""
    for event in events:
        for name in SAID.get(str(event.get("event")), ()):
            value = event.get(name)
            yield from (text for text in (value if isinstance(value, list) else [value]) if type(text) is str)


def as_rows(words: Iterable[str]) -> list[str]:
    return _ROW.findall("\n".join(sorted(words)))


def search_words(search: str | None) -> list[str]:
    """The longest comes first, since it is likely to be the rarest."""
    return sorted(words_in([search or ""]), key=len, reverse=True)


def matches(wanted: Sequence[str], texts: Iterable[str]) -> bool:
    """For texts that are in no index."""
    said = "\n".join(words_in(texts))
    return all(word in said for word in wanted)
