"""Lists the files that a turn produced, and saves them in the folder that the user names."""

import re
import shlex
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.files.file import File
from graphtroupe.files.stored import reference
from ui.cli.output import RED, tell

_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]+$|^(?=(?:con|prn|aux|nul|com\d|lpt\d) *(?:\.|$))', re.IGNORECASE
)
_STEM_BYTES = 200  # File systems take 255 in a name.


def made_folder(given: str | None) -> Path | None:
    """Made before the turn, so that a wrong path costs nothing."""
    if given is None:
        return None
    try:
        (folder := Path(given).expanduser()).mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, RuntimeError) as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else getattr(error, "strerror", error)
        raise UsageError(f"Cannot save files in {given}: {cause}. Give --save-files a folder.") from None
    return folder


def save(files: Iterable[File], folder: Path | None) -> list[dict[str, Any]]:
    """Describes each file. With a folder, each also has a `path`, or an `error` if it was not saved."""
    listed = []
    for file in files:
        listed.append(entry := reference(file))
        try:
            if folder:
                entry["path"] = str(_write(file, folder))
        except (OSError, ValueError, GraphtroupeError) as error:
            entry["error"] = str(getattr(error, "strerror", None) or error)
    return listed


def show(listed: list[dict[str, Any]], thread: str, server: str | None) -> None:
    for entry in listed:
        about = f"{entry['name']} ({entry['size']:,} bytes)"
        if "error" in entry:
            tell(f"Could not save {about}: {entry['error']}", RED)
        else:
            tell(f"Saved {about} as {entry['path']}" if "path" in entry else f"File: {about}")
    if any("path" not in entry for entry in listed):
        where = shlex.join([thread, *(["--server", server] if server else [])])
        tell(f"To save: graphtroupe history files {where} --save-files FOLDER")


def _write(file: File, folder: Path) -> Path:
    """A name that is taken gets a number, unless the same bytes are there already."""
    data, name = file.data, Path(_NOT_ON_WINDOWS.sub("_", file.name))
    suffix = name.suffix[:12]
    stem = name.name.removesuffix(suffix).encode()[:_STEM_BYTES].decode(errors="ignore")
    for number in count(1):
        path = folder / (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix)
        try:
            opened = path.open("xb")  # This follows no link, so nothing is written outside the folder.
        except FileExistsError:
            if path.is_file() and path.stat().st_size == file.size and path.read_bytes() == data:
                break
            continue
        try:
            with opened:
                opened.write(data)
        except OSError:
            path.unlink()
            raise
        break
    return path
