"""One conversation's files. Bytes are stored once, and go with the last conversation that holds them."""

from dataclasses import dataclass

from graphtroupe.files.file import File
from graphtroupe.storage.store import Store


@dataclass(frozen=True)
class ThreadFiles:
    store: Store
    thread: str

    def put(self, file: File) -> None:
        self.store.put_file(self.thread, file.sha256, file.data)

    def read(self, sha256: str) -> bytes | None:
        return self.store.read_file(self.thread, sha256)
