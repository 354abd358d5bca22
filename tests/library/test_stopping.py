"""A wait ends with its work or with a stop request, and not by polling for either."""

import threading
from concurrent.futures import Future

import pytest
from langgraph.errors import GraphDrained

from graphtroupe.runtime import threads
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from graphtroupe.runtime.threads import submit


@pytest.mark.parametrize("cause", ["done", "stopped", "cancelled"])
def test_a_sleeper_is_woken(monkeypatch, cause):
    asleep = threading.Event()

    class Watched(threading.Event):
        def wait(self, timeout=None):
            asleep.set()
            return super().wait()  # No time-out can end this wait.

    class WatchedWaiter(threads.Waiter):
        def wait(self, *seconds):
            self._woken.__class__ = Watched
            super().wait(*seconds)

    monkeypatch.setattr("graphtroupe.runtime.frame.Waiter", WatchedWaiter)
    frame, work = Frame(Run(), cancelled=threads.Signal()), Future()
    waiting = submit(frame.finishes, work, None)
    assert asleep.wait(30)
    if cause == "done":
        work.set_result(None)
        assert waiting.result(30) is True
    else:
        (frame.run.stopping if cause == "stopped" else frame.cancelled).set()
        assert isinstance(waiting.exception(30), GraphDrained)
    assert not frame.run.stopping.sleepers and not frame.cancelled.sleepers
