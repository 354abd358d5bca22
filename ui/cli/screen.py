"""The lines of a running turn: the agents' work on stdout, and remarks about it on stderr."""

import math
import shutil
import sys

from rich.cells import cell_len

from ui.cli.output import CYAN, DIM, escape_controls, is_terminal, one_line, styled, tell

_CLEAR_LINE = "\r\x1b[K"


class Screen:
    """Keeps track of the open line, so that a streamed reply can be taken back."""

    def __init__(self) -> None:
        self._owner: object = None
        self._reply = ""
        """The reply on the open line."""
        self._void = False
        self._remarks: list[tuple[str, str]] = []
        self._has_status = False

    def heading(self, owner: object, title: str) -> None:
        """Put the title over what follows, unless it is there already."""
        if owner != self._owner:
            self.close()
            gap = "" if self._owner is None else "\n"
            self._write(f"{gap}{styled(f'[{one_line(title)}]', CYAN, sys.stdout)}\n")
            self._owner = owner

    def line(self, text: str, style: str = DIM) -> None:
        self.close()
        self._write(f"{styled(text, style, sys.stdout)}\n")

    def reply(self, text: str, *, whole: bool = False) -> None:
        """Make the open reply read `text`, writing only what is new."""
        text = text.strip()
        if self._reply.startswith(text) and not whole:
            return  # A retry, so far saying what its first attempt said.
        if not text.startswith(self._reply):
            self.withdraw()
            self.close()
        self._write(escape_controls(text[len(self._reply) :]))
        self._reply, self._void = text, False
        if whole:
            self.close()

    def withdraw(self) -> None:
        """Erase the open reply. Where that cannot be done, a retry may carry on from its last word."""
        if not self._reply:
            return
        columns, lines = shutil.get_terminal_size()
        written = escape_controls(self._reply).expandtabs().split("\n")
        rows = sum(math.ceil(cell_len(line) / columns) or 1 for line in written)
        if not is_terminal(sys.stdout) or rows >= lines:
            self._void = True
            return
        up = f"\x1b[{rows - 1}A" if rows > 1 else ""
        self._write(f"\r{up}\x1b[J")
        self._reply = ""

    def close(self) -> None:
        """End the open line."""
        reply, void, self._reply, self._void = self._reply, self._void, "", False
        self.status("")
        if reply:
            self._write(f"{styled(' [discarded]', DIM, sys.stdout)}\n" if void else "\n")
        while self._remarks:
            tell(*self._remarks.pop(0))

    def remark(self, text: str, style: str = DIM) -> None:
        self._remarks.append((text, style))
        if not self._void or sys.stdout.isatty():  # Or it would land in mid-line under `2>&1`.
            self.close()

    def status(self, text: str) -> None:
        """A passing line, shown only on a terminal. Whatever is written next replaces it."""
        if (self._has_status or text) and not self._reply and is_terminal(sys.stderr):
            line = styled(one_line(text, shutil.get_terminal_size().columns - 1), DIM, sys.stderr)
            print(_CLEAR_LINE + (line if text else ""), end="", file=sys.stderr, flush=True)
            self._has_status = bool(text)

    def _write(self, text: str) -> None:
        self.status("")
        print(text, end="", flush=True)
