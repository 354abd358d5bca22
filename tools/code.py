"""Runs Python in a sandbox: CPython compiled to WebAssembly, in a child process."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from graphtroupe import Context, File
from graphtroupe.errors import UsageError
from graphtroupe.runtime.threads import submit

MAX_SECONDS = 20.0
MAX_MEMORY_BYTES = 256 * 2**20
MAX_SCRATCH_BYTES = 16 * 2**20
MAX_OUTPUT_BYTES = 50_000
START_SECONDS = 10.0
"""The sandbox keeps the time limit itself. If it has not done so this much later, its process is killed."""


def require_sandbox() -> None:
    """Raises `UsageError`, which says what to install, if code cannot be run here."""
    if not importlib.util.find_spec("eryx"):
        raise UsageError(
            "Running code needs the sandbox (pyeryx), which is not installed. "
            'Run pip install ".[sandbox]" in a clone. It needs Python 3.12 or later (this is '
            f"{sys.version_info.major}.{sys.version_info.minor}), on Linux, macOS or x86-64 Windows."
        )


def run_python(code: str, context: Context | None = None) -> dict[str, Any]:
    """Run a Python program in a sandbox, and get what it prints.

    It has the standard library only (no pandas or numpy) and no network, and nothing is kept between runs.
    The conversation's files are in its working folder, read-only.

    Args:
        code: The whole program. Print what you want to see.
    """
    try:
        require_sandbox()
    except UsageError as error:
        return {"ok": False, "output": str(error), "error": str(error)}
    with tempfile.TemporaryDirectory(prefix="graphtroupe-sandbox-") as folder:
        notes = _copy(context.files if context else {}, Path(folder))
        ok, output = _run(code, folder)
    return {"ok": ok, "output": notes + output}


def _copy(files: Mapping[str, File], folder: Path) -> str:
    """Gives a note for each file whose name this disk cannot hold, or cannot tell from another's."""
    notes = ""
    for file in files.values():
        try:
            with (folder / file.name).open("xb") as copy:
                copy.write(file.data)
        except OSError as error:
            notes += f"[The file {file.name} is not available: {error.strerror}.]\n"
    return notes


def _run(code: str, folder: str) -> tuple[bool, str]:
    limits = {"seconds": MAX_SECONDS, "memory": MAX_MEMORY_BYTES, "scratch": MAX_SCRATCH_BYTES}
    # -P keeps this folder off the path, where code.py would hide the standard module of that name.
    command = [sys.executable, "-P", str(Path(__file__).with_name("_sandbox.py"))]
    with tempfile.TemporaryFile() as job:  # Unlike a pipe, a file cannot block the writer.
        job.write(json.dumps({"code": code, "folder": folder, **limits}).encode())
        job.seek(0)
        child = subprocess.Popen(command, stdin=job, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with child:
        assert child.stdout
        try:
            reading = submit(child.stdout.read, MAX_OUTPUT_BYTES + 1)
            if not wait([reading], MAX_SECONDS + START_SECONDS).done:
                cause = f"it ran for more than {MAX_SECONDS:g} s"
            elif len(reading.result()) > MAX_OUTPUT_BYTES:
                cause = f"it printed more than {MAX_OUTPUT_BYTES:,} bytes"
            else:
                status = child.wait(START_SECONDS)
                cause = "" if status in (0, 1) else f"the sandbox's process ended with status {status}"
        finally:
            child.kill()
        output = reading.result()[:MAX_OUTPUT_BYTES].decode(errors="replace")
    return (False, f"{output}\n[Stopped: {cause}.]") if cause else (status == 0, output)
