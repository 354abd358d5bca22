"""Listing, exporting and deleting conversations, and reading back what a model was sent."""

import json
import subprocess
import sys

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph

from graphs.react import make_react
from graphtroupe import Agent, Hooks, Sequential, Session, Step, ask_model, build
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import AgentFinished, ModelStarted
from graphtroupe.sessions import archive
from graphtroupe.testing import ScriptedModel
from tests.sessions.teams import POETS, Shop, after_journal_has, of_kind, poets, power_cut
from tests.support.scenarios import sign


def test_conversations_are_listed_newest_first_and_by_user(store_backend):
    Session(POETS, "a", model=poets(), user="ana").send("rain\n  at night")
    Session(POETS, "b", model=poets(poet=[ModelError("Down.")]), user="bo").send("snow")
    assert [(row.thread, row.graph, row.title, row.status, row.turns) for row in Session.conversations()] == [
        ("b", "poets", "snow", "failed", 1),
        ("a", "poets", "rain at night", "done", 1),
    ]
    assert [row.thread for row in Session.conversations("ana")] == ["a"]


def test_another_user_can_do_nothing_with_a_conversation():
    Session(POETS, "t", model=poets(), user="ana").send("rain")
    other = Session(POETS, "t", model=poets(), user="bo")
    reads = [other.history, other.events, other.result, other.steps, other.export, lambda: other.request("x")]
    for act in [
        *reads,
        other.resume,
        other.delete,
        lambda: other.send("x"),
        lambda: other.fork({"poem": "x"}),
    ]:
        with pytest.raises(UsageError, match="another user"):
            act()


def chain(*names):
    nodes = [(name, lambda _: {"messages": [AIMessage("Hi.")]}) for name in names]
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, names[0])


def test_a_thread_belongs_to_its_graph_even_if_that_has_no_name():
    Session(chain("a"), "t").send("One.")
    assert Session(chain("a", "b"), "t").send("Two.").status == "done"  # The same graph, edited.
    for graph in (chain("c"), POETS):
        with pytest.raises(UsageError, match="belongs to"):
            Session(graph, "t", model=poets()).send("Three.")


def test_a_deleted_thread_starts_afresh(store_backend):
    session, kept = Session(POETS, "t", model=poets()), Session(POETS, "kept", model=poets())
    for delete in (session.delete, lambda: archive.delete("t")):
        session.send("rain"), kept.send("snow")
        assert len(session.history()) == 3
        delete()
        assert (session.history(), session.events(), session.result(), session.steps()) == ([], [], None, [])
    assert [row.thread for row in Session.conversations()] == ["kept"] and len(kept.history()) == 6
    for act in (archive.delete, archive.turns, lambda thread: archive.export(thread, "json")):
        with pytest.raises(UsageError, match='no conversation "t"'):
            act("t")


def test_an_export_has_every_turn_with_its_tool_calls():
    shop = Shop(approval=True)
    session = Session(shop.graph, model=shop.model)
    session.send("Pay 你好.")
    done = session.resume(approve=True)
    session.send("Again.", attachments=[("sign.png", sign())])
    first, second = json.loads(session.export("json"))["turns"]
    assert (first["message"], first["reply"], first["usage"]) == ("Pay 你好.", done.reply, done.usage)
    assert (second["status"], second["attachments"]) == ("paused", ["sign.png"])
    assert len(first["events"]) == len(session.events(1)) == len(archive.turns(session.thread)[0])
    markdown = session.export("markdown")
    assert markdown.count('**clerk** called `pay({"amount": 250})`\n\n```text\npaid 250\n```') == 1
    assert "Pay 你好." in markdown and markdown.endswith("This turn ended as paused.\n")
    with pytest.raises(UsageError, match='"json" or "markdown"'):
        session.export("pdf")
    with pytest.raises(UsageError, match="no turn 3"):
        session.events(3)


def test_markdown_keeps_text_as_text_and_tells_redone_work_once():
    trick = "```\n![x](https://example.com/x.png)<script>"
    session = Session(POETS, model=poets(poet=[trick], translator=["Oui."]))
    with power_cut(after_journal_has(AgentFinished)):
        session.send("<b>rain</b>")
    session.resume()
    markdown = session.export("markdown")
    assert markdown.startswith("# \\<b\\>rain\\</b\\>\n")
    assert markdown.count(f"````text\n{trick}\n````") == markdown.count("<script>") == 1


def test_the_history_command_imports_no_langchain():
    Session(POETS, "t", model=poets()).send("rain")
    code = (
        "import sys; from ui.cli.entry import main\n"
        "assert [main(['history', *words]) for words in ([], ['show', 't'], ['export', 't'])] == [0, 0, 0]\n"
        "assert not [name for name in sys.modules if name.startswith(('langchain', 'langgraph'))]"
    )
    assert "fr(On rain)" in subprocess.check_output([sys.executable, "-c", code], text=True)


def assert_requests_are_rebuilt(session, model):
    """Branches run in any order, so the requests are compared as a set."""
    roles = {"human": "user", "ai": "assistant", "tool": "tool"}
    sent = [
        [
            ("system", request.system, []),
            *(
                (roles[m.type], m.text, [(c["name"], c["args"]) for c in getattr(m, "tool_calls", ())])
                for m in request.messages
            ),
        ]
        for request in model.requests
    ]
    rebuilt = [
        [
            (item["role"], item["text"], [(c["name"], c["args"]) for c in item.get("tool_calls", ())])
            for item in session.request(started.call)
        ]
        for turn in archive.turns(session.thread)
        for started in of_kind(turn, ModelStarted)
    ]
    assert sent and sorted(rebuilt, key=repr) == sorted(sent, key=repr)


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_a_request_is_what_the_model_got(shape):
    shop = Shop(shape, closer=lambda _: "Closed.")
    session = Session(shop.graph, model=shop.model)
    session.send("One.", attachments=[("sign.png", sign())]), session.send("Two."), session.send("Three.")
    assert_requests_are_rebuilt(session, shop.model)
    assert session.request(of_kind(session.events(), ModelStarted)[-1].call, 3)[1]["images"] == ["sign.png"]
    with pytest.raises(UsageError, match="no model call"):
        session.request(of_kind(session.events(), ModelStarted)[0].call, 1)


def forgetful():
    def talk(state):
        reply = ask_model("a", "Talk.", [*state["messages"], ("user", "Be brief.")])
        return {"messages": [*(RemoveMessage(message.id) for message in state["messages"][:-1]), reply]}

    return StateGraph(MessagesState).add_node(talk).add_edge(START, "talk")


def look(thing: str) -> str:
    return f"a {thing}"


def censor(_, request):
    request.messages[1].content = "Censored."


@pytest.mark.parametrize(
    "graph",
    [
        build(Agent("a", "Talk.", history=1)),
        build(Agent("a", "Talk.", hooks=Hooks(before_model=censor))),
        build(Sequential("s", [Agent("b", "Talk."), Step("inner", build(Agent("a", "Talk.")))])),
        build(Step("inner", make_react([look]))),
        build(Step("inner", forgetful())),
        make_react([look]),
        forgetful(),
    ],
)
def test_a_request_is_rebuilt_however_it_was_put_together(graph):
    def reply(request):
        seen = "\nObservation:" in request.messages[-1].text
        return f"Final Answer: {len(request.text)}" if seen else "Action: look\nAction Input: cat"

    model = ScriptedModel(dict.fromkeys(["a", "b", "react-agent"], reply))
    session = Session(graph, model=model)
    assert [session.send(text).status for text in ("One.", "Two.", "Three.")] == ["done"] * 3
    assert_requests_are_rebuilt(session, model)
