"""One user's blocking code, or one damaged conversation, spoils nothing for the others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphtroupe.errors import StorageError
from tests.cluster.machines import TOKENS, wait_until
from tests.cluster.runs import remote
from ui.remote_backend import RemoteBackend

pytestmark = pytest.mark.cluster


def test_a_damaged_event_spoils_no_list_and_its_conversation_can_be_deleted(cluster):
    cluster.model.script({"talker": "Hello."})
    good, odd = remote(cluster.a, "teams:chat"), remote(cluster.a, "teams:chat")
    good.send("Hi"), odd.send("Hi")
    cluster.query("UPDATE graphtroupe_events SET event = '{' WHERE thread_id = %s RETURNING 1", odd.thread)
    backend = RemoteBackend(cluster.a.url, TOKENS["ann"])
    listed = {row.thread: row.status for row in backend.conversations()}
    assert (listed[good.thread], listed[odd.thread]) == ("done", "damaged")
    with pytest.raises(StorageError, match=odd.thread):
        backend.find(odd.thread)
    backend.delete(odd.thread)
    assert odd.thread not in [row.thread for row in backend.conversations()]


def test_a_blocking_coroutine_stalls_neither_the_server_nor_another_user(cluster):
    stuck = cluster.a.folder / "block.stuck"
    cluster.b.kill()  # Both runs must meet in one process.
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(remote(cluster.a, "teams:awaiting").send, "block")
        try:
            wait_until(stuck.exists, "the step blocks")
            assert remote(cluster.a, "teams:awaiting", user="anna").send("Go").status == "done"
            assert not turn.done()
        finally:
            stuck.unlink(missing_ok=True)
    assert (turn.result().status, "Kept." in turn.result().reply) == ("done", True)
