"""Another process that runs turns on the same store, one for each line of its input."""

import subprocess
import sys
import time
from pathlib import Path

from graphtroupe.errors import BusyError, StorageError
from tests.storage.pipeline import current_store, pipeline, stored_turn


class Child:
    """Killed, with no chance to clean up, at the end of its `with` block."""

    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-um", __name__],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.answer() == "ready"
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()
        self._died = time.monotonic()

    def send(self, *words):
        print(*words, file=self._process.stdin, flush=True)

    def answer(self):
        return self._process.stdout.readline().strip()

    def do(self, *words):
        self.send(*words)
        return self.answer()

    def dead_for(self):
        return time.monotonic() - self._died


def _serve(command, thread, turn):
    def before(agent):
        if command == "hang" and agent == "translator":
            print("hanging")
            sys.stdin.readline()

    try:
        store = current_store()
        stored_turn(store, pipeline(store, before=before), thread, int(turn))
    except BusyError:
        return "busy"
    except StorageError as error:
        return error
    return "done"


if __name__ == "__main__":
    print("ready")
    for line in sys.stdin:
        print(_serve(*line.split()))
