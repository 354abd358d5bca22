"""Any Python string, made fit for a database. SQL text holds neither NULs nor lone surrogates."""

import hashlib
import re
from typing import Any

from graphtroupe.common.strings import map_strings

# U+FDD0 is a noncharacter, which Unicode sets aside for internal uses such as this.
_UNFIT = re.compile("[\0\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")
_LONGEST_KEY = 200


def escape(value: Any) -> Any:
    """`value`, with what is unfit in its strings written as U+FDD0 and four hex digits."""
    return map_strings(value, lambda text: _UNFIT.sub(lambda found: f"\ufdd0{ord(found[0]):04x}", text))


def unescape(value: Any) -> Any:
    return map_strings(value, lambda text: _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text))


def well_formed(text: str) -> str:
    """With "?" for half a surrogate pair, which could be neither sent nor stored."""
    return text.encode(errors="replace").decode()


def key(name: str) -> str:
    """What a thread or user is indexed by: the name itself, or a digest if it is long or unfit."""
    if len(name) <= _LONGEST_KEY and not _UNFIT.search(name):
        return name
    return "\ufdd0" + _digest(name).hex()


def lock_number(thread_key: str) -> int:
    """An odd 62-bit number, which serves as a file offset and as a Postgres lock key."""
    return (int.from_bytes(_digest(thread_key)[:8]) >> 2) | 1


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()
