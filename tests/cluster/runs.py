"""Shorthand for the SDK's calls."""

import threading
from contextlib import contextmanager

from graphtroupe.events import ModelStarted, Text
from tests.cluster.machines import PATIENCE, TOKENS, wait_until
from tests.support.providers import Reply
from ui.remote_backend import RemoteBackend

RELAY = {"first": "Draft.", "second": "Better.", "third": "Final."}


def ask(text):
    return {"messages": [{"role": "user", "content": text}]}


def new_thread(sdk):
    return sdk.threads.create()["thread_id"]


def texts(sdk, thread):
    return [message["content"] for message in sdk.threads.get_state(thread)["values"].get("messages", [])]


def ended(sdk, run):
    def look():
        now = sdk.runs.get(run["thread_id"], run["run_id"])
        return now["status"] not in ("pending", "running") and now

    return wait_until(look, "the run ends")


def remote(server, graph, thread=None, user="ann"):
    backend = RemoteBackend(server.url, TOKENS[user])
    return backend.open(backend.load(graph), thread)


def shown(events):
    """Each model call's text as a front end has it: a start voids what came under its id."""
    replies = {}
    for event in events:
        if isinstance(event, ModelStarted):
            replies[event.call] = ""
        elif isinstance(event, Text):
            replies[event.call] += event.text
    return list(replies.values())


class Hold:
    def __init__(self, model, agent):
        self._model, self._agent = model, agent
        self.release = threading.Event()

    def wait(self, count=1):
        self._model.wait_for(self._agent, count, PATIENCE)


@contextmanager
def held(cluster, agent, text, others=()):
    """The agent's replies stop after their first piece, until the block is left."""
    hold = Hold(cluster.model, agent)
    cluster.model.script({**dict(others), agent: Reply(text, pause=hold.release)})
    try:
        yield hold
    finally:
        hold.release.set()
