"""Where a fork came from. It is stored as a `Notice` in the turn that was forked, so its words stay."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

_NOTICE = re.compile(r'Forked from "(.+)" after "(.+?)"(?:, with (.+) edited)?\.', re.DOTALL)
_TITLE = re.compile(r"Fork(?: with .+? edited)?: ")


class Origin(NamedTuple):
    thread: str
    after: str
    """The last step that the two conversations share."""
    edited: tuple[str, ...]

    def __str__(self) -> str:
        edited = f", with {', '.join(self.edited)} edited" if self.edited else ""
        return f'Forked from "{self.thread}" after "{self.after}"{edited}.'


def origin_in(notices: Sequence[str]) -> Origin | None:
    """The last one, since a fork of a fork has both."""
    found = next(filter(None, map(_NOTICE.fullmatch, reversed(notices))), None)
    return Origin(found[1], found[2], tuple(found[3].split(", ")) if found[3] else ()) if found else None


def fork_title(title: str, edited: Collection[str]) -> str:
    what = f" with {', '.join(edited)} edited" if edited else ""
    return f"Fork{what}: {title[found.end() :] if (found := _TITLE.match(title)) else title}"


def is_fork_title(title: str) -> bool:
    return _TITLE.match(title) is not None
