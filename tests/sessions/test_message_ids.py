"""A message with an id runs once."""

import asyncio
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from graphtroupe import Session, Step, build
from graphtroupe.errors import BusyError, StorageError, UsageError
from graphtroupe.events import ToolFinished, TurnEnded
from graphtroupe.storage.sql import SqlStore
from tests.sessions.teams import POETS, WAIT, Shop, after_journal_has, poets, power_cut
from tests.support.scenarios import sign


def test_a_repeat_gives_its_own_turn_as_it_stands(store_backend):
    model = poets()
    first = [Session(POETS, "t", model=model).send(text, id=text) for text in ("sea", "sky", "sun")]
    session = Session(POETS, "t")  # A repeat needs no model.
    assert [session.send(text, id=text) for text in ("sea", "sky", "sun")] == first
    assert first[0].state == {"poem": "On sea", "french": "fr(On sea)"}
    assert len(model.requests) == len(session.history()) - 3 == 6
    Session(POETS, "another", model=model).send("sea", id="sea")
    Session(POETS, "t", model=model).send("sea", id="again")
    assert len(model.requests) == 10


def test_every_way_to_send_honours_the_id_and_tells_the_stored_events():
    model = poets()
    session = Session(POETS, model=model)
    list(session.stream("sea", id="a"))
    first, heard = session.result(), []
    session.send("sky")

    async def again():
        return await session.asend("sea", id="a"), [event async for event in session.astream("sea", id="a")]

    assert asyncio.run(again()) == (first, session.events(1))
    assert session.send("sea", id="a", on_event=heard.append) == first
    assert heard == list(session.stream("sea", id="a")) == session.events(1)
    assert heard[0].id == "a" and len(model.requests) == 4


class Order(BaseModel):
    tags: set[str]
    count: int


TAKES_ORDER = build(Step("echo", lambda order: str(order["count"])), inputs={"order": Order})


@pytest.mark.parametrize(
    "other",
    [
        {"message": "Buy!"},
        {"attachments": []},
        {"attachments": [("b.png", sign())]},
        {"inputs": {"order": Order(tags={"x", "y"}, count=2)}},
    ],
)
def test_an_id_with_other_content_is_refused(other):
    order = Order(tags={"x", "y"}, count=1)
    given = {"message": "Buy", "attachments": [("a.png", sign())], "inputs": {"order": order}, "id": "a"}
    session = Session(TAKES_ORDER)
    first = session.send(**given)
    with pytest.raises(UsageError, match="other text, attachments or inputs"):
        session.send(**given | other)
    assert session.send(**given | {"inputs": {"order": {"count": 1, "tags": ["x", "y"]}}}) == first
    assert Session.conversations()[0].turns == 1


@pytest.mark.parametrize("id", ["", "  ", "x" * 201, "a\0", "\ud800", 81, b"a", uuid.UUID(int=1)], ids=ascii)
def test_a_bad_id_is_refused(id):
    with pytest.raises(UsageError, match="A message id is"):
        Session(POETS, model=poets()).send("sea", id=id)
    assert not Session.conversations()


def test_a_refused_message_does_not_use_up_its_id():
    session = Session(TAKES_ORDER)
    with pytest.raises(UsageError, match="missing"):
        session.send("Buy", id="a")
    assert session.send("Buy", id="a", inputs={"order": {"tags": [], "count": 3}}).reply == "3"


def test_an_id_that_is_masked_as_a_secret_still_counts(monkeypatch):
    monkeypatch.setenv("REQUEST_TOKEN", id := "0123456789abcdef-81")
    session = Session(POETS, model=(model := poets()))
    assert session.send("sea", id=id) == session.send("sea", id=id)
    assert len(model.requests) == 2 and id not in session.export()


def test_a_paused_turn_is_not_resumed_and_once_given_up_waits_for_nothing():
    shop = Shop(approval=True)
    session = Session(shop.graph, model=shop.model)
    paused = session.send("Pay", id="a")
    assert session.send("Pay", id="a") == paused and paused.approvals
    session.send("Pay more", id="b")
    given_up = session.send("Pay", id="a")
    assert (given_up.status, given_up.approvals) == ("stopped", [])
    done = session.resume(approve=True)
    assert session.send("Pay more", id="b") == done and len(shop.paid) == 1


def test_a_failed_turn_is_not_tried_again():
    session = Session(POETS, model=(model := poets(translator=lambda _: 1 / 0)))
    failed, asked = session.send("sea", id="a"), len(model.requests)
    assert session.send("sea", id="a") == failed and failed.status == "failed"
    assert len(model.requests) == asked


def test_after_a_kill_a_repeat_says_stopped_and_pays_nothing(store_backend):
    shop = Shop()
    session = Session(shop.graph, model=shop.model)
    with power_cut(after_journal_has(ToolFinished)):
        session.send("Pay", id="a")
    *_, last = session.stream("Pay", id="a")
    assert isinstance(last, TurnEnded) and last.status == session.send("Pay", id="a").status == "stopped"
    assert session.resume() == session.send("Pay", id="a") and len(shop.paid) == 1


def test_a_message_that_was_killed_before_its_turn_was_stored_is_new():
    session = Session(POETS, model=poets())
    with power_cut(lambda method, _: method == "save"), pytest.raises(StorageError):
        session.send("sea", id="a")
    session.send("sky")
    assert session.send("sea", id="a").reply == session.send("sea", id="a").reply == "fr(On sea)"
    assert Session.conversations()[0].turns == 2


def test_only_the_running_turn_is_busy(store_backend):
    paying, release = threading.Event(), threading.Event()
    release.set()
    shop = Shop(while_paying=lambda: (paying.set(), release.wait(WAIT)))
    session = Session(shop.graph, "t", model=shop.model)
    first = session.send("Pay", id="a")
    paying.clear()
    release.clear()
    with ThreadPoolExecutor() as pool:
        second = pool.submit(session.send, "Pay", id="b")
        try:
            assert paying.wait(WAIT)
            with pytest.raises(BusyError):
                Session(shop.graph, "t").send("Pay", id="b")
            assert Session(shop.graph, "t").send("Pay", id="a") == first
        finally:
            release.set()
    assert second.result() == session.send("Pay", id="b") and len(shop.paid) == 2


def test_a_fork_knows_the_ids_of_the_turns_that_it_holds(store_backend):
    session = Session(POETS, model=(model := poets()))
    first, *_ = [session.send(text, id=text) for text in ("sea", "sky", "sun")]
    fork = session.fork({"poem": "Mine"}, at=session.steps(2)[1].id)
    assert fork.send("sea", id="sea").state == first.state
    assert fork.send("sky", id="sky").status == "stopped" and len(model.requests) == 6
    assert fork.resume() == fork.send("sky", id="sky")
    assert fork.send("moon", id="sun").reply == "fr(On moon)"


def test_a_deleted_thread_forgets_its_ids():
    session = Session(POETS, model=poets())
    session.send("sea", id="a")
    session.delete()
    assert session.send("sky", id="a").reply == "fr(On sky)"


def test_a_look_up_reads_no_other_turn(monkeypatch):
    session, read, events = Session(build(Step("ok", lambda: "OK"))), [], SqlStore.events
    for number in range(5):
        session.send("Hi", id=str(number))
    monkeypatch.setattr(SqlStore, "events", lambda *args: read.append(args[2]) or events(*args))
    session.send("Hi", id="1")
    assert [turn for turn in read if turn > 0] == [2]


RACER = """
from graphtroupe import Session, Step, build
from graphtroupe.errors import BusyError

def pay(tags) -> str:
    with open("paid", "a") as file:
        return str(file.write("x"))

graph = build(Step("pay", pay), inputs={"tags": set[str]})
print(flush=True), input()
for number in range(5):
    while True:
        try:
            assert Session(graph, "t").send("Pay", id=str(number), inputs={"tags": set("abcdef")}).reply
            break
        except BusyError:
            pass
"""


@pytest.mark.slow
def test_racing_processes_run_each_message_once(store_backend, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    seeds = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]  # Each orders the set in its own way.
    with (
        subprocess.Popen([sys.executable, "-c", RACER], env=seeds[0], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", RACER], env=seeds[1], **pipes) as other,
    ):
        for racer in (one, other):
            racer.stdout.readline()
        for racer in (one, other):
            os.write(racer.stdin.fileno(), b"\n")
    assert (one.returncode, other.returncode, (tmp_path / "paid").read_text()) == (0, 0, "xxxxx")
