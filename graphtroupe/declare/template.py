"""Instruction templates: `{key}`, `{key?}` or `{ key? }`, `{key.field}` and the literal `{{key}}`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from graphtroupe.common.versioning import versioned
from graphtroupe.declare.exact import field_of, items_of, visible

USER_PREFIX = "user:"
TODAY = "today"

# Whether the inside is a key is left to `is_key`: `\w` would miss the vowel signs of many scripts.
_BRACES = re.compile(
    r"(?<!\$)\{\{([^\s{}]++)\}\}|(?<!\$)(?<!\$\{)\{([^\s{}]++)\}|(?<![${])\{\s*+([^\s{}]++)\s*+\}"
)


@dataclass(frozen=True)
class Read:
    """One use of a key."""

    key: str
    fields: tuple[str, ...] = ()
    optional: bool = False
    expects: Any = Any
    """The type that a function's parameter asks for."""
    spaced: str = ""
    """How it was written, if with spaces inside the braces."""

    def __str__(self) -> str:
        return ".".join((self.key, *self.fields))

    def value(self, keys: Mapping[str, Any]) -> Any:
        """A list's items are in stored form. Raises `LookupError` if the key or a field is missing."""
        value = keys[self.key]
        for name in self.fields:
            value = field_of(value, name)
        return items_of(value)


class Template:
    def __init__(self, text: str) -> None:
        self.parts: list[str | Read] = []
        self.spaced: list[Read] = []
        """Each `{ key }`. It may be code, so it stays as it is."""
        end = 0
        for found in _BRACES.finditer(text):
            if not (read := parse_read(found[1] or found[2] or found[3])):
                continue
            if found[3]:
                read = replace(read, spaced=found[0])
                if not read.optional:
                    self.spaced.append(read)
                    continue
            self.parts += [text[end : found.start()], f"{{{found[1]}}}" if found[1] else read]
            end = found.end()
        self.parts.append(text[end:])
        self.reads = tuple(dict.fromkeys(part for part in self.parts if isinstance(part, Read)))

    def render(self, keys: Mapping[str, Any]) -> str:
        """Raises `LookupError`, naming the read, if a required value is missing."""
        return "".join(part if isinstance(part, str) else _insert(part, keys) for part in parts_of(self))


@versioned
def parts_of(template: Template) -> list[str | Read]:
    return template.parts


def parse_read(text: str) -> Read | None:
    key, *fields = text.removesuffix("?").split(".")
    if is_key(key) and all(name.replace("-", "_").isidentifier() for name in fields):
        return Read(key, tuple(fields), text.endswith("?"))
    return None


def is_key(name: object) -> bool:
    if not isinstance(name, str):
        return False
    bare = name.removeprefix(USER_PREFIX)
    return not bare.startswith("-") and bare.replace("-", "_").isidentifier()


def as_text(value: Any) -> str:
    """Text as it is, and other JSON-shaped data as JSON."""
    value = visible(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _insert(read: Read, keys: Mapping[str, Any]) -> str:
    try:
        value = visible(read.value(keys))
    except LookupError:
        if read.optional:
            return ""
        raise LookupError(f"{{{read}}} has no value. If it may be missing, write {{{read}?}}.") from None
    return "" if value is None and read.optional else as_text(value)
