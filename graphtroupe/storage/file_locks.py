"""One run per conversation, by locking one byte of an empty file.

The system frees such a lock when its process dies, and one file serves every conversation. The
lock belongs to the process, and goes when the process closes any descriptor of the file. So the
process opens the file once, and tells its own threads apart with a set.
"""

import errno
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from graphtroupe.common.forking import after_fork
from graphtroupe.storage.sql import busy
from graphtroupe.storage.text import key, lock_number

if sys.platform == "win32":
    import msvcrt

    def _locking(descriptor: int, byte: int, mode: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, mode, 1)

    def _free(descriptor: int, byte: int) -> None:
        _locking(descriptor, byte, msvcrt.LK_UNLCK)

    def _take(descriptor: int, byte: int, *, keep: bool) -> None:
        # Windows can test a lock only by taking it, so takers and testers queue at byte 0.
        _locking(descriptor, 0, msvcrt.LK_LOCK)
        try:
            _locking(descriptor, byte, msvcrt.LK_NBLCK)
            if not keep:
                _free(descriptor, byte)
        finally:
            _free(descriptor, 0)

else:

    def _lockf(descriptor: int, byte: int, command: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        os.lockf(descriptor, command, 1)

    def _free(descriptor: int, byte: int) -> None:
        _lockf(descriptor, byte, os.F_ULOCK)

    def _take(descriptor: int, byte: int, *, keep: bool) -> None:
        _lockf(descriptor, byte, os.F_TLOCK if keep else os.F_TEST)


@dataclass
class _File:
    descriptor: int
    identity: tuple[int, int]
    held: set[int] = field(default_factory=set)

    def available(self, byte: int, *, keep: bool) -> bool:
        if byte in self.held:
            return False
        try:
            _take(self.descriptor, byte, keep=keep)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def close_if_idle(self) -> None:
        if not self.held and self.identity in _files:
            del _files[self.identity]
            os.close(self.descriptor)


_guard = threading.RLock()
_files: dict[tuple[int, int], _File] = {}


@after_fork
def _reset() -> None:
    global _guard, _files
    _guard, _files = threading.RLock(), {}  # A child inherits no locks.


def acquire(path: Path, thread: str) -> Callable[[], None]:
    """Take the lock or raise `BusyError`. Any thread may call the result to release it."""
    byte = _byte(thread)
    with _opened(path) as file:
        if not file.available(byte, keep=True):
            raise busy(thread)
        file.held.add(byte)

    def release() -> None:
        with _guard:
            _free(file.descriptor, byte)
            file.held.remove(byte)
            file.close_if_idle()

    return release


def is_locked(path: Path, thread: str) -> bool:
    with _opened(path) as file:
        return not file.available(_byte(thread), keep=False)


def _byte(thread: str) -> int:
    return lock_number(key(thread)) % 2**40  # ext4 refuses to seek past 16 TiB.


@contextmanager
def _opened(path: Path) -> Iterator[_File]:
    with _guard:
        file = None
        with suppress(FileNotFoundError):
            status = path.stat()
            file = _files.get((status.st_dev, status.st_ino))
        if file is None:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            status = os.fstat(descriptor)
            file = _File(descriptor, (status.st_dev, status.st_ino))
            _files[file.identity] = file
        try:
            yield file
        finally:
            file.close_if_idle()
