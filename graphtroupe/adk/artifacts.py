"""ADK's artifacts, and the bytes inside its events, kept as the conversation's files."""

import base64
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from google.adk.artifacts import BaseArtifactService
from google.adk.artifacts.base_artifact_service import ArtifactVersion, ensure_part
from google.genai import types

from graphtroupe.adk.bridge import in_worker
from graphtroupe.files.file import File
from graphtroupe.files.stored import FileStore, Reference, file_from, keep
from graphtroupe.nodes.files import produce
from graphtroupe.runtime.frame import Frame, notify

Entry = dict[str, Any]
"""An artifact's `name`, and either `deleted` or its `part`, `metadata` and perhaps `file`."""

saved: ContextVar[list[Entry]] = ContextVar("graphtroupe_adk_saved")
"""Collects the entries of one tool call, or else of the node."""


class Artifacts(BaseArtifactService):
    """The artifacts of one conversation, as one node sees them."""

    def __init__(self, frame: Frame, stored: Sequence[Entry]) -> None:
        self._frame, self._stored = frame, stored
        self.added: list[Entry] = []

    async def save_artifact(
        self,
        *,
        filename: str,
        artifact: types.Part | dict[str, Any],
        custom_metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> int:
        entry = await in_worker(self._entry, filename, ensure_part(artifact))
        self._add(entry | {"metadata": custom_metadata or {}})
        return len(self._versions(filename)) - 1

    async def load_artifact(
        self, *, filename: str, version: int | None = None, **_: Any
    ) -> types.Part | None:
        if (number := self._number(filename, version)) is None:
            return None
        entry = self._versions(filename)[number]
        part = types.Part.model_validate(entry["part"])
        if "file" in entry:
            data = await in_worker(read, entry["file"], self._frame.run.files)
            if part.inline_data:
                part.inline_data.data = data
            else:
                part.text = data.decode()
        return part

    async def list_artifact_keys(self, **_: Any) -> list[str]:
        return sorted(filter(self._versions, {entry["name"] for entry in (*self._stored, *self.added)}))

    async def delete_artifact(self, *, filename: str, **_: Any) -> None:
        self._add({"name": filename, "deleted": True})

    async def list_versions(self, *, filename: str, **_: Any) -> list[int]:
        return list(range(len(self._versions(filename))))

    async def list_artifact_versions(self, *, filename: str, **_: Any) -> list[ArtifactVersion]:
        return [
            ArtifactVersion(
                version=number,
                canonical_uri=f"memory://artifacts/{filename}/versions/{number}",
                custom_metadata=entry["metadata"],
                mime_type=entry.get("file", {}).get("media_type"),
            )
            for number, entry in enumerate(self._versions(filename))
        ]

    async def get_artifact_version(
        self, *, filename: str, version: int | None = None, **_: Any
    ) -> ArtifactVersion | None:
        number = self._number(filename, version)
        return None if number is None else (await self.list_artifact_versions(filename=filename))[number]

    def _entry(self, name: str, part: types.Part) -> Entry:
        if name.startswith("user:"):
            notify(
                f'The artifact "{name}" is kept in this conversation only, and not for all of its user\'s.'
            )
        if part.inline_data:
            file = File(name, part.inline_data.data or b"", part.inline_data.mime_type)
        elif part.text is not None:
            file = File(name, part.text, None if "." in name else "text/plain")
        else:
            return {"name": name, "part": part.model_dump(mode="json", exclude_none=True)}
        rest = part.model_dump(
            mode="json", exclude_none=True, exclude={"text": True, "inline_data": {"data"}}
        )
        return {"name": name, "part": rest, "file": produce(self._frame, [file])[0]}

    def _add(self, entry: Entry) -> None:
        self.added.append(entry)
        saved.get().append(entry)

    def _versions(self, name: str) -> list[Entry]:
        versions: list[Entry] = []
        for entry in (*self._stored, *self.added):
            if entry["name"] == name:
                versions = [] if "deleted" in entry else [*versions, entry]
        return versions

    def _number(self, name: str, version: int | None) -> int | None:
        count = len(self._versions(name))
        number = count - 1 if version is None else version
        return number if 0 <= number < count else None


def files_of(entries: Sequence[Entry]) -> list[Reference]:
    return [entry["file"] for entry in entries if "file" in entry]


def read(reference: Reference, store: FileStore | None) -> bytes:
    return file_from(reference, store.read if store else None).data


def moved(entry: Entry, source: FileStore | None, target: FileStore | None) -> Entry:
    """With its file's bytes in another store. Without one, they are in the entry."""
    if "file" not in entry or source is target:
        return entry
    return entry | {"file": keep(file_from(entry["file"], source.read if source else None), target)}


def pack(content: dict[str, Any], store: FileStore | None) -> None:
    """Moves the bytes in a `Content`, which is JSON-shaped, to the store."""
    for blob in _blobs(content) if store else ():
        data = base64.urlsafe_b64decode(blob.get("data") or "")
        blob["data"] = keep(File(blob.get("display_name") or "file", data, blob.get("mime_type")), store)


def unpack(content: dict[str, Any], store: FileStore | None) -> None:
    for blob in _blobs(content):
        if isinstance(blob.get("data"), dict):
            blob["data"] = read(blob["data"], store)


def _blobs(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for part in content.get("parts") or ():
        if blob := part.get("inline_data"):
            yield blob
        yield from _blobs(part.get("function_response") or {})
