"""Finds the files in what a tool or a step returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from graphtroupe.files.file import File
from graphtroupe.files.pictures import is_picture


class Mention(str):
    """What stands for a file in a result's data. No text that a tool returns can pass for one."""

    file: File


def describe(file: File) -> str:
    return f"{file.name} ({file.media_type}, {file.size:,} bytes)"


def mention(file: File) -> Mention:
    text = Mention(f"[File: {describe(file)}]")
    text.file = file
    return text


def files_in(value: Any) -> list[File]:
    found = (part for part in _walk(value) if isinstance(part, File | Mention))
    return list(dict.fromkeys(part if isinstance(part, File) else part.file for part in found))


def holds_media(value: Any) -> bool:
    """Whether it holds a file, or a picture that will become one."""
    return any(isinstance(part, File | Mention) or is_picture(part) for part in _walk(value))


def _walk(value: Any) -> Iterator[Any]:
    """All its parts but plain text and numbers."""
    todo, seen = [value], set()
    while todo:
        value = todo.pop()
        if isinstance(value, File | Mention):
            yield value
        elif not isinstance(value, str | int | float | None) and id(value) not in seen:
            seen.add(id(value))
            yield value
            todo += reversed(_parts(value))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    is_record = dataclasses.is_dataclass(type(value)) or hasattr(type(value), "model_fields")
    if is_record and not hasattr(value, "__dict__"):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(vars(value).values()) if is_record else []
