"""`deps`, `context.thread`, progress lines and sources on a server."""

import json
import shutil

import pytest
from langgraph_sdk import get_sync_client

from graphtroupe.events import Progress, ToolFinished
from tests.cluster.machines import TOKENS, Redis, Server, server_env
from tests.cluster.runs import ask, new_thread, remote
from tests.support import library_desk
from tests.support.providers import FakeProvider, call

pytestmark = pytest.mark.cluster


def test_a_served_graph_has_its_own_deps_whatever_a_client_sends(postgres_server, tmp_path):
    shutil.copy(library_desk.__file__, tmp_path / "desk.py")
    redis = Redis().start()
    with FakeProvider({"finder": [call("search"), "Found."] * 2}) as model:
        env = {**server_env(postgres_server.new_database(), redis), **model.env("openai")}
        server = Server("desk", tmp_path, ["desk.py:graph"], env)
        try:
            server.launch().wait()
            sdk = get_sync_client(url=server.url, api_key=TOKENS["ann"])
            name = sdk.assistants.search()[0]["graph_id"]
            session, events = remote(server, name, "t1"), []
            done = session.send("Tea?", on_event=events.append)
            assert done.sources == session.result().sources == [library_desk.PAGE]
            assert [each.label for each in events if isinstance(each, Progress)] == [
                "Searching <b>shelf</b> 1"
            ]
            [found] = (each for each in events if isinstance(each, ToolFinished))
            assert json.loads(found.result)["thread"] == "t1"

            thread = new_thread(sdk)
            sdk.runs.wait(thread, name, input=ask("Tea?"), context={"deps": {"pages": []}})
            assert remote(server, name, thread).result().sources == [library_desk.PAGE]
        finally:
            server.kill()
            redis.stop()
            print(server.log.read_text()[-4000:])
