"""The child process of `run_python`. It reads a job as JSON, prints the output, and exits with 0 or 1.

It is run as a script and imports nothing of ours, so that it starts quickly.
"""

import json
import os
import sys

# Runs inside the sandbox, where an uncaught SystemExit would crash the interpreter. The sandbox's own
# sys.stdout is not a whole file object (it has no `buffer`), so the program gets a real one.
_GUEST = """
import os, sys
os.chdir("/files")
out = open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)
sys.stdout = sys.stderr = out
code = {code!r}
sys.modules["__main__"] = main = type(sys)("__main__")
try:
    exec(compile(code, "<code>", "exec"), vars(main))
    result = True
except BaseException as error:
    result = isinstance(error, SystemExit) and error.code in (0, None)
    if not result:
        trace = error.__traceback__.tb_next
        sys.__excepthook__(type(error), error.with_traceback(trace), trace)
if not out.closed:
    out.flush()
"""


def _write(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError:  # The parent has gone.
        os._exit(1)


def main() -> int:
    import eryx

    job = json.load(sys.stdin)
    limits = eryx.ResourceLimits(
        execution_timeout_ms=int(job["seconds"] * 1000),
        max_memory_bytes=job["memory"],
        max_vfs_bytes=job["scratch"],
    )
    volumes = [(job["folder"], "/files", True)]
    sandbox = eryx.Sandbox(resource_limits=limits, volumes=volumes, on_stdout=_write, on_stderr=_write)
    try:
        return 0 if sandbox.execute(_GUEST.format(code=job["code"])).result is True else 1
    except TimeoutError:
        cause = f"it ran for more than {job['seconds']:g} s"
    except eryx.EryxError as error:
        reason = str(error).partition("\n")[0][:200]  # The rest is a WebAssembly backtrace.
        cause = "the interpreter exited or crashed" if "backtrace" in reason else reason
    _write(f"\n[Stopped: {cause}.]".encode())
    return 1


if __name__ == "__main__":
    sys.exit(main())
