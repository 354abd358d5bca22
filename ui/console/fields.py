"""Fields for a value, chosen by its JSON schema. A value that was not edited is read back untouched."""

import json
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import streamlit as st

from graphtroupe.display.markup import tag
from graphtroupe.errors import UsageError
from graphtroupe.storage.text import well_formed
from ui.console.components import heading
from ui.console.submits import digest
from ui.console.widgets import held, html, parsed, plain
from ui.formatting import brief

JsonSchema = Mapping[str, Any]
Read = Callable[[], Any]
"""Raises `UsageError`, with the name of the field to correct."""
Draft = dict[tuple[str, ...], Any]
"""What the edited fields hold, by their paths. Secrets are left out."""

UNSET: Any = object()

_MOST_ITEMS = 12  # With fields of their own. A longer list is edited as JSON.
_LONGEST_IN_GRID, _LONGEST_LINE = 20, 36  # Characters. All that is approved must be seen.
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
_WHOLE = re.compile(r"[+-]?[0-9]{1,200}")
_NUMBER = re.compile(r"[+-]?([0-9]{1,200}\.?|[0-9]{0,200}\.[0-9]{1,200})([eE][+-]?[0-9]{1,2})?")
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "maximum": (operator.le, "at most"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "date": (date.fromisoformat, "a date, such as 2026-03-31"),
    "date-time": (datetime.fromisoformat, "a date and a time, such as 2026-03-31T14:30"),
    "time": (time.fromisoformat, "a time, such as 14:30"),
}
_HINTS = {"integer": "a whole number", "number": "a number", "decimal": "a number", "string": "text"}


def show(
    schema: JsonSchema,
    values: Mapping[str, Any],
    key: str,
    *,
    disabled: bool = False,
    draft: Draft | None = None,
) -> Callable[[], dict[str, Any]]:
    """Draws an object's fields. Edits last while they are not drawn, for as long as `key` is the same.

    Edits are also copied to `draft`, and a tab that draws the fields for the first time begins with it.
    """
    whole = {**schema, "type": "object"}
    return _Field(key, schema.get("$defs", {}), disabled, draft, (), whole, dict(values)).members()


@dataclass
class _Field:
    form: str
    definitions: JsonSchema
    disabled: bool
    draft: Draft | None
    path: tuple[str, ...]
    schema: JsonSchema
    value: Any = UNSET
    required: bool = False
    blank: bool = False
    """It is part of an object that has no value yet."""

    def __post_init__(self) -> None:
        outer = self._resolved(self.schema)
        shapes = [self._resolved(each) for each in outer.get("anyOf") or outer.get("oneOf") or [outer]]
        self.nullable = any(shape.get("type") == "null" for shape in shapes)
        shapes = [shape for shape in shapes if shape.get("type") != "null"]
        kinds = [shape.get("type") for shape in shapes]
        self.shape = {**outer, **shapes[0]} if len(shapes) == 1 else {}
        if kinds == ["number", "string"] and (self.is_empty or _NUMBER.fullmatch(str(self.value))):
            self.shape = {**outer, **shapes[0], "type": "decimal"}
        elif not isinstance(self.shape.get("type"), str):
            takes_text = None in kinds or "string" in kinds
            guess = ("string" if takes_text else None) if self.is_empty else _TYPES.get(type(self.value))
            self.shape["type"] = guess
        self.key = f"field-{digest(self.form, self.path)}"

    @property
    def is_empty(self) -> bool:
        return self.value is UNSET or self.value is None

    @property
    def is_group(self) -> bool:
        """Whether it is drawn as several fields. A type that holds itself must not be drawn for ever."""
        if self.shape["type"] == "object" and self.shape.get("properties"):
            return isinstance(self.value, dict) or (self.is_empty and not self.blank)
        if (items := self._items()) is None or self.blank or len(items) > _MOST_ITEMS:
            return False
        return self._item(0, UNSET).shape["type"] == "object" and self._item(0, UNSET).is_group

    @property
    def is_wide(self) -> bool:
        return self.is_group or (not self.is_empty and len(_text(self.value)) > _LONGEST_IN_GRID)

    def members(self) -> Read:
        given, properties = {} if self.is_empty else self.value, self.shape.get("properties", {})
        members = {
            name: replace(
                self,
                path=(*self.path, name),
                schema=properties.get(name, {}),
                value=given.get(name, UNSET),
                required=name in self.shape.get("required", ()),
                blank=self.is_empty,
            )
            for name in {**properties, **given}
        }
        with st.grid(min_column_width=170):
            reads = {name: member.single() for name, member in members.items() if not member.is_wide}
        for name, member in members.items():
            if member.is_wide:
                reads[name] = member.group(member.nullable) if member.is_group else member.single()

        def read() -> Any:
            now = {name: reads[name]() for name in members}
            if all(now[name] is member.value for name, member in members.items()):
                return self.value
            for name, member in members.items():
                if member.required and now[name] is UNSET:
                    raise member.wrong("filled in")
            return {name: value for name, value in now.items() if value is not UNSET}

        return read

    def group(self, removable: bool) -> Read:
        *outer, name = self.path
        name = f"item {name} of {outer[-1]}" if outer and name.isdigit() else name
        if (items := self._items()) is not None:
            reads = [self._item(n, item).group(True) for n, item in enumerate([*items, UNSET], 1)]
            return lambda: self._list([item for read in reads if (item := read()) is not UNSET])
        if self.is_empty and not self.required:
            with st.expander(plain(f"Add {name}"), key=f"{self.key}-add"):
                return self.members()
        with st.container(border=True, gap="xsmall"):
            html(heading(name))
            read, key = self.members(), f"{self.key}-remove"
            if not removable or self.is_empty:
                return read
            options = self._options(key)
            st.checkbox(plain(f"Leave out {name}"), held(key, False), **options)
        return lambda: self._nothing() if st.session_state[key] else read()

    def single(self) -> Read:
        with st.container(gap="xxsmall"):
            shown, convert = self._widget(plain(self.path[-1]))
            if description := self.shape.get("description"):
                html(tag("p.gt-about", brief(description, 200)))

        def read() -> Any:
            if (now := st.session_state[self.key]) == shown:
                return self.value
            return self._nothing() if now is None else convert(now)

        return read

    def wrong(self, wanted: str) -> UsageError:
        return UsageError(f'"{" › ".join(self.path)}" must be {wanted}.')

    def _widget(self, label: str) -> tuple[Any, Callable[[Any], Any]]:
        """What the widget holds at first, and how to make a value of what it holds later."""
        kind, value, options = self.shape["type"], self.value, self._options(self.key)
        may_lack = self.nullable or not self.required
        if isinstance(value, bool) and kind == "boolean" and not may_lack:
            st.checkbox(label, held(self.key, value), **options)
            return value, bool
        if choices := self._choices():
            names = {_caption(choice): choice for choice in (*choices, *[value] * (not self.is_empty))}
            if len(names) >= len(choices):  # 1 and "1" would look the same.
                first = None if self.is_empty else _caption(value)
                listed = [*names, *[None] * (may_lack and first is not None)]
                now = held(self.key, first)
                index = None if first is None else listed.index(now if now in listed else first)
                st.selectbox(label, listed, index, _caption, placeholder=self._hint(""), **options)
                return first, names.get
        if self.shape.get("format") == "date":
            with suppress(ValueError, TypeError):
                day = None if self.is_empty else date.fromisoformat(value)
                if day is None or not may_lack:  # Only one that began empty can be cleared.
                    now = day and held(self.key, day)
                    st.date_input(label, now, date.min, date.max, format="YYYY-MM-DD", **options)
                    return day, date.isoformat
        items = self._items()
        if items is not None and all(self._item(0, item).fits_a_line() for item in items or [UNSET]):
            text = "\n".join(map(_text, items))
            allowed = ", ".join(map(_text, self._item(0, UNSET).shape.get("enum", ())))
            hint = self._hint(f"one on each line{': ' * bool(allowed)}{allowed}")
            st.text_area(label, held(self.key, text), height="content", placeholder=hint, **options)
            return text, self._lines
        text = "" if self.is_empty else _text(value) if kind in _HINTS else _json(value)
        hint = self._hint(_FORMATS.get(self.shape.get("format", ""), (None, _HINTS.get(kind, "JSON")))[1])
        typed = held(self.key, text)
        if self.shape.get("format") == "password":
            st.text_input(label, typed, type="password", placeholder=hint, autocomplete="off", **options)
        elif len(text) > _LONGEST_LINE or "\n" in text or "\r" in text:
            st.text_area(label, typed, height="content", placeholder=hint, **options)
        else:  # Also for numbers: a browser would round a long one.
            live = self.draft is not None  # Or a reload would lose the field that has the cursor.
            st.text_input(label, typed, placeholder=hint, autocomplete="off", live=live, **options)
        return text, self.parse

    def parse(self, text: str) -> Any:
        kind, form = self.shape["type"], _FORMATS.get(self.shape.get("format", ""))
        if not text.strip():
            return (
                text
                if kind == "string" and self.required and not (self.nullable or form)
                else self._nothing()
            )
        if choices := self.shape.get("enum"):
            if text.strip() not in (names := {_text(choice): choice for choice in choices}):
                raise self.wrong(f"one of: {', '.join(names)}")
            return names[text.strip()]
        if kind not in _HINTS:
            return parsed(" › ".join(self.path), text)
        if kind != "string":
            return self._number(unicodedata.normalize("NFKC", text).strip())
        if form:
            try:
                form[0](text := text.strip())
            except ValueError:
                raise self.wrong(form[1]) from None
        return text

    def fits_a_line(self) -> bool:
        if self.shape["type"] not in _HINTS or self.value is UNSET:
            return self.shape["type"] in _HINTS
        return self.value is not None and _text(self.value).strip().splitlines() == [_text(self.value)]

    def _number(self, text: str) -> Any:
        kind = self.shape["type"]
        if kind == "integer" and not _WHOLE.fullmatch(text):
            raise self.wrong("a whole number, in digits only, such as 1200")
        if not _NUMBER.fullmatch(text):  # "1,200" is 1200 to some, and 1.2 to others.
            raise self.wrong("a number, with no comma or unit, such as 1200.50")
        exact = Decimal(text)
        for word, (holds, phrase) in _BOUNDS.items():
            if type(bound := self.shape.get(word)) in (int, float) and not holds(exact, Decimal(str(bound))):
                raise self.wrong(f"{phrase} {str(bound).removesuffix('.0')}")
        rounds = kind != "integer" and Decimal(repr(float(exact))) != exact
        if kind == "decimal" and (rounds or not isinstance(self.value, int | float)):
            return text
        if rounds:
            raise self.wrong("a number of at most 15 digits, or it would be rounded")
        return int(text) if _WHOLE.fullmatch(text) else float(exact)

    def _lines(self, text: str) -> Any:
        known = {_text(item): item for item in self._items() or ()}
        like = next(iter(known.values()), UNSET)  # It gives the type, where the schema does not.
        lines = enumerate(filter(None, map(str.strip, text.splitlines())), 1)
        return self._list(
            [known[line] if line in known else self._item(n, like).parse(line) for n, line in lines]
        )

    def _list(self, items: list[Any]) -> Any:
        before = self._items() or []
        return self.value if len(items) == len(before) and all(map(operator.is_, items, before)) else items

    def _items(self) -> list[Any] | None:
        if self.shape["type"] != "array" or "prefixItems" in self.shape:
            return None
        return [] if self.is_empty else self.value if isinstance(self.value, list) else None

    def _item(self, number: int, value: Any) -> "_Field":
        schema = self.shape.get("items", {})
        return replace(self, path=(*self.path, str(number)), schema=schema, value=value, required=False)

    def _choices(self) -> list[Any]:
        if self.shape["type"] == "boolean":
            return [True, False]
        choices = [self.shape["const"]] if "const" in self.shape else self.shape.get("enum", ())
        return [choice for choice in choices if choice is not None]

    def _nothing(self) -> Any:
        return None if self.nullable else UNSET

    def _hint(self, kind: str) -> str:
        default = self.shape.get("default")
        usual = (
            "optional" * (not self.required or self.nullable)
            if default is None
            else f"{brief(default, 30)} if empty"
        )
        return self.shape.get("placeholder") or ", ".join(filter(None, [kind, usual]))

    def _options(self, key: str) -> dict[str, Any]:
        options = {"key": key, "disabled": self.disabled, "persist_state": "session"}
        if (draft := self.draft) is None or self.shape.get("format") == "password":
            return options
        place = (*self.path, repr(self.shape))  # After an edit of the code, it may be another kind of field.
        if place in draft and key not in st.session_state:
            st.session_state[key] = draft[place]
        return {**options, "on_change": lambda: draft.update({place: st.session_state[key]})}

    def _resolved(self, schema: Any) -> dict[str, Any]:
        if not isinstance(schema, Mapping):
            return {}
        return {**self.definitions.get(str(schema.get("$ref")).rpartition("/")[2], {}), **schema}


def _json(value: Any) -> str:
    return well_formed(json.dumps(value, indent=2, ensure_ascii=False))


def _text(value: Any) -> str:
    return well_formed(value) if isinstance(value, str) else _json(value)


def _caption(choice: Any) -> str:
    return (
        "(none)" if choice is None else ("no", "yes")[choice] if isinstance(choice, bool) else _text(choice)
    )
