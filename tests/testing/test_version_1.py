import json

import pytest

from graphtroupe import Session
from graphtroupe.testing import ReplayError, replaying
from tests.testing.version_1 import cases


@pytest.mark.parametrize("case", cases.CASES)
def test_a_recording_of_the_release_replays(case):
    path = cases.HERE / f"{case.__name__}.json"
    assert json.loads(path.read_bytes())["version"] == 1
    graph, _, talk = case()
    with replaying(path):
        assert talk(Session(graph, model="gemini:any"))[-1].status == "done"


def test_an_old_recording_still_notices_an_edited_docstring(monkeypatch):
    monkeypatch.setattr(cases.price, "__doc__", cases.price.__doc__.replace("bought", "sold"))
    graph, _, talk = cases.tools()
    with pytest.raises(ReplayError, match="sold"), replaying(cases.HERE / "tools.json"):
        talk(Session(graph, model="gemini:any"))
