"""The limits that all the runs of a process share."""

import threading
from collections import defaultdict, deque
from types import SimpleNamespace

from langgraph.errors import GraphDrained

from graphtroupe.events import ModelStarted
from graphtroupe.models import limits
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.threads import submit
from tests.support.calls import Caller
from tests.support.providers import HANG, server_error


def test_calls_overlap_up_to_the_limit_and_no_further(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_CONCURRENT_CALLS", "3")
    together, steps = threading.Barrier(3, timeout=30), []
    serve("openai").script(lambda _: f"Number {together.wait()}")

    def count(event):
        steps.append(1 if isinstance(event, ModelStarted) else -1)

    calls = [submit(Caller(on_event=count).ask) for _ in range(12)]
    assert all(call.result(timeout=30).text.startswith("Number") for call in calls)
    assert max(sum(steps[:end]) for end in range(len(steps))) == 3


def test_stopped_and_failed_calls_give_their_places_back(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_CONCURRENT_CALLS", "1")
    server = serve("openai", HANG, server_error(), "Free again.")
    holder, waiter = Caller(), Caller()
    holding = submit(holder.ask)
    server.wait_for()
    waiter.run.stopping.set()
    assert isinstance(submit(waiter.ask).exception(timeout=30), GraphDrained)
    holder.run.stopping.set()
    assert isinstance(holding.exception(timeout=30), GraphDrained)
    assert submit(Caller().ask).result(timeout=30).text == "Free again."
    assert waiter.events == []


def test_no_minute_holds_more_requests_than_the_limit(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_REQUESTS_PER_MINUTE", "2")
    clock = [0.0]
    monkeypatch.setattr(limits, "_starts", defaultdict(deque))
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(Frame, "sleep", lambda _, seconds: clock.insert(0, clock[0] + seconds))
    serve("openai").script(lambda _: f"{clock[0]:.0f}")
    callers = [Caller() for _ in range(5)]
    assert [caller.ask().text for caller in callers] == ["0", "0", "60", "60", "120"]
    assert callers[2].notices == ["Waiting 60 s to stay within 2 requests a minute."]


def test_one_providers_limit_holds_up_no_other(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_REQUESTS_PER_MINUTE", "1")
    monkeypatch.setenv("GRAPHTROUPE_MAX_CONCURRENT_CALLS", "1")
    monkeypatch.setattr(limits, "_starts", defaultdict(deque))
    serve("openai", "Not held up.")
    serve("gemini", "First.")
    Caller().ask()
    waits = threading.Event()
    waiter = Caller(on_event=lambda _: waits.set())
    waiting = submit(waiter.ask)
    assert waits.wait(30)
    assert submit(Caller(model="openai:any").ask).result(timeout=30).text == "Not held up."
    waiter.run.stopping.set()
    assert isinstance(waiting.exception(timeout=30), GraphDrained)
