"""The files that a turn produces, and those that its code can reach."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from graphtroupe.attachments import MAX_PRODUCED_BYTES
from graphtroupe.events import Notice
from graphtroupe.files.blocks import files_of, numbered, renamed
from graphtroupe.files.file import File
from graphtroupe.files.stored import Read, Reference, file_from, keep
from graphtroupe.format import FILES, LOG, Entry, FilesEntry
from graphtroupe.runtime.frame import Frame


def produce(frame: Frame, files: Sequence[File]) -> list[Reference]:
    """Store the files of one result. Raises `ValueError` if one is too large."""
    for file in (file for file in files if file.size > MAX_PRODUCED_BYTES):
        raise ValueError(f"the file {file.name} is larger than {MAX_PRODUCED_BYTES // 2**20} MB")
    kept: dict[str, Reference] = {}
    earlier: dict[str, str] = frame.run.shared("files", dict)
    for number, file in enumerate(files, 1):
        name = file.name
        while name in kept:
            name = numbered(name, number)
        if name != file.name:
            frame.emit(Notice, text=f"Two files were called {file.name}, so one is now {name}.")
        elif earlier.get(name, file.sha256) != file.sha256:
            frame.emit(Notice, text=f"A new file {name} takes the place of the earlier one.")
        kept[name], earlier[name] = keep(renamed(file, name), frame.run.files), file.sha256
    return list(kept.values())


def files_entry(agent: str, files: Sequence[Reference], call: str | None = None) -> list[Entry]:
    return [FilesEntry(kind="files", agent=agent, files=list(files), call=call)] if files else []


def produced_in(entries: Iterable[Entry]) -> Iterator[Reference]:
    for entry in entries:
        if entry["kind"] == "files":
            yield from entry["files"]
        elif entry["kind"] == "item":
            yield from produced_in(entry["entries"])


def carry_files(state: Mapping[str, Any], after: int) -> dict[str, Any]:
    """The update, as a turn starts, that keeps the last turn's files when its log goes."""
    files = {file["name"]: file | {"after": after} for file in produced_in(state.get(LOG, ()))}
    return {FILES: list(files.values())} if files else {}


def conversation_files(
    messages: Sequence[BaseMessage], produced: Sequence[Reference], read: Read
) -> dict[str, File]:
    """By name, oldest first. A name means its newest file.

    A reference in `produced` may have `after`: how many messages there were when the next turn began.
    """
    placed = [
        (place, file)
        for place, message in enumerate(messages)
        if message.type == "human"
        for file in files_of(message, read)
    ]
    placed += [(each.get("after", len(messages) + 1) - 1, file_from(each, read)) for each in produced]
    return {file.name: file for _, file in sorted(placed, key=lambda pair: pair[0])}
