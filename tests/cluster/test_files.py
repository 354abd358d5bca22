"""Files go through a server, are stored once, and stay with their user."""

import json
from pathlib import Path

import pytest

from graphtroupe import File
from graphtroupe.errors import UsageError
from tests.cluster.runs import ask, ended, new_thread, remote, texts
from tests.support.providers import call

pytestmark = pytest.mark.cluster

NOTES = File("notes.txt", "The code is 4711.")


def test_files_go_in_and_out_and_go_with_their_last_thread(cluster):
    def held():
        return cluster.query("SELECT 1 FROM graphtroupe_files WHERE sha256 = %s", NOTES.sha256)

    cluster.model.script({"copier": [call("shout", name="notes.txt"), "Done."]})
    session = remote(cluster.a, "teams:copier")
    result = session.send("Copy", attachments=[NOTES], id="1")
    assert "4711" in cluster.model.requests[0].text and held()
    assert result.files["loud.txt"].data == NOTES.data.upper() and session.files(1) == result.files
    assert session.send("Copy", attachments=[NOTES], id="1").files == result.files
    assert session.history()[0].content[1] == NOTES.block()
    assert json.loads(session.export())["turns"][0]["files"][0]["base64"]
    [(stored,)] = cluster.query("SELECT runs::text FROM runs WHERE thread_id = %s", session.thread)
    assert NOTES.sha256 in stored and NOTES.block()["base64"] not in stored

    anna = cluster.b.sdk("anna")
    forged = {"name": "a.txt", "media_type": "text/plain", "size": 1, "sha256": NOTES.sha256}
    message = ask([{"type": "file", "graphtroupe_file": forged}])
    run = ended(anna, anna.runs.create(new_thread(anna), "teams:copier", input=message))
    assert "holds no such file" in run["error_message"]
    with pytest.raises(UsageError, match="no conversation"):
        remote(cluster.b, "teams:copier", session.thread, user="anna")._read_file(NOTES.sha256)

    fork = session.fork({"said": "Other."})
    session.delete()
    assert (
        fork.files()["loud.txt"].data == NOTES.data.upper() and fork.history()[0].content[1] == NOTES.block()
    )
    fork.delete()
    assert not held()


def test_an_sdk_attaches_a_file_as_a_content_block(cluster):
    cluster.model.script({"copier": "Read."})
    sdk = cluster.a.sdk()
    thread, file = new_thread(sdk), File("a.csv", "x,y\n1,2\n")
    sdk.runs.wait(thread, "teams:copier", input=ask([file.block()]))
    assert texts(sdk, thread) == [[file.block()], "Read."] and "1,2" in cluster.model.requests[0].text


def test_an_sdk_gets_its_images_back_whole(cluster):
    cluster.model.script({"copier": "Seen."})
    sdk = cluster.a.sdk()
    image = File("notice.png", (Path(__file__).parents[2] / "graphs/notice.png").read_bytes()).block()
    thread = new_thread(sdk)
    output = sdk.runs.wait(thread, "teams:copier", input=ask([image]))
    (kept,) = texts(sdk, thread)[0]
    assert kept["base64"] and kept["type"] == "image"
    assert output["messages"][0]["content"] == [kept]
    assert sdk.threads.get_history(thread)[0]["values"]["messages"][0]["content"] == [kept]
