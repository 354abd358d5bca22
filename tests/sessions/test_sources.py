from langchain_core.messages import AIMessage

from graphtroupe import Agent, Sequential, Session, Step, Tool, build
from graphtroupe.testing import ScriptedModel, call
from tests.support.library_desk import PAGE, search

CITED = {"title": "Cups", "url": "https://cups.example/"}


def pay() -> str:
    """Pay."""
    return "Paid."


def test_sources_of_tools_and_providers_outlast_a_pause_and_belong_to_their_turn():
    cited = AIMessage([{"type": "text", "text": "Cups.", "annotations": [{"type": "citation", **CITED}]}])
    finder = Agent("finder", "Find.", tools=[search, Tool(pay, approval=True)])
    graph = build(Sequential("all", [Step("one", lambda: 1, output_key="n"), finder]), deps={"pages": [PAGE]})
    model = ScriptedModel({"finder": [call("search"), call("pay"), cited, "Forked.", "Bye."]})
    session = Session(graph, model=model)
    assert session.send("Tea?", id="m1").sources == [PAGE]
    done = session.resume(approve=True)
    assert done.sources == [PAGE, CITED] and Session(graph, session.thread).result() == done
    assert session.fork({"n": 2}).resume().sources == []
    assert session.send("Thanks").sources == []
    assert session.send("Tea?", id="m1").to_json()["sources"] == [PAGE, CITED]
