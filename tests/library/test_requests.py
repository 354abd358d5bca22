"""What enters `messages`, and what each agent is shown."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from graphtroupe import Agent, Loop, Parallel, Sequential, Session, Step, build, exit_loop
from graphtroupe.testing import ScriptedModel, call
from tests.support import providers
from tests.support.teams import EXIT, run, said, shown

GO_ON = ("human", "Go on.")


def ping() -> str:
    return "pong"


def agents(*names):
    return [Agent(name, "") for name in names]


def echo(*names):
    return {name: lambda request: f"{request.agent}!" for name in names}


def test_branches_enter_messages_in_declared_order():
    root = Sequential(
        "s", [Parallel("p", [*agents("z", "a"), Sequential("m", agents("y", "b"))]), *agents("end")]
    )
    state, model = run(root, echo("z", "a", "y", "b", "end"))
    assert [name for name, _ in said(state)] == ["z", "a", "y", "b", "end"]
    assert [text for _, text in shown(model.requests[-1])][1:] == [f"[{n} said]\n{n}!" for n in "zayb"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda block: block,
        lambda block: Loop("l", [block], max_iterations=1),
        lambda block: Sequential("s", [block, Step("silent", lambda: 1, output_key="n")]),
    ],
)
def test_a_parallel_that_ends_the_turn_replies_with_all_its_branches(wrap):
    state, _ = run(
        wrap(Parallel("p", [*agents("z"), Sequential("m", agents("y", "b"))])), echo("z", "y", "b")
    )
    assert said(state) == [("z", "z!"), ("y", "y!"), ("b", "b!"), ("p", "z:\nz!\n\nm:\nb!")]


def test_an_answer_that_the_instruction_quotes_is_not_sent_again():
    root = Sequential(
        "s", [Agent("a", "", output_key="x"), Agent("b", "", output_key="y"), Agent("c", "<{y}>")]
    )
    _, model = run(root, echo("a", "b", "c"))
    assert model.requests[-1].system == 'You are the agent "c".\n<b!>'
    assert shown(model.requests[-1]) == [("human", "Hello"), ("human", "[a said]\na!")]


def test_an_answer_whose_key_was_overwritten_is_sent():
    root = Sequential(
        "s", [Agent("a", "", output_key="x"), Agent("b", "", output_key="x"), Agent("c", "{x}")]
    )
    _, model = run(root, echo("a", "b", "c"))
    assert shown(model.requests[-1])[1:] == [("human", "[a said]\na!")]


def test_earlier_turns_give_the_user_s_words_own_answers_and_the_reply():
    script = {"a": [call("ping"), "a1", "a2"], "b": ["b1", "b2"], "c": ["c1", "c2"]}
    model = ScriptedModel(script)
    session = Session(build(Sequential("s", [Agent("a", "", tools=[ping]), *agents("b", "c")])), model=model)
    session.send("One")
    session.send("Two")
    assert shown(model.requests_of("a")[-1]) == [
        ("human", "One"),
        ("ai", ""),
        ("tool", "pong"),
        ("ai", "a1"),
        ("human", "[c said]\nc1"),
        ("human", "Two"),
    ]
    assert shown(model.requests_of("c")[-1]) == [
        ("human", "One"),
        ("ai", "c1"),
        ("human", "Two"),
        ("human", "[a said]\na2"),
        ("human", "[b said]\nb2"),
    ]
    assert all("pong" not in request.text for request in model.requests if request.agent != "a")


def test_an_answer_inside_a_parallel_reply_is_not_sent_twice():
    model = ScriptedModel(echo("a", "b"))
    session = Session(build(Parallel("p", agents("a", "b"))), model=model)
    session.send("One")
    session.send("Two")
    assert shown(model.requests_of("a")[1]) == [
        ("human", "One"),
        ("human", "[p said]\na:\na!\n\nb:\nb!"),
        ("human", "Two"),
    ]


def test_a_branch_sees_what_came_before_but_no_sibling():
    root = Sequential(
        "s", [*agents("first"), Parallel("p", [Sequential("m", agents("a", "b")), *agents("c")])]
    )
    _, model = run(root, echo("first", "a", "b", "c"))
    assert [text for _, text in shown(model.requests_of("b")[0])] == [
        "Hello",
        "[first said]\nfirst!",
        "[a said]\na!",
    ]


def test_a_branch_sees_no_sibling_in_a_later_round_either():
    root = Loop("l", [Parallel("p", [Agent("a", "", tools=[ping]), *agents("b")])], max_iterations=2)
    _, model = run(root, {"a": [call("ping"), "a1", "a2"], "b": ["b1", "b2"]})
    assert shown(model.requests_of("a")[-1])[1:] == [("ai", ""), ("tool", "pong"), ("ai", "a1"), GO_ON]
    assert shown(model.requests_of("b")[-1])[1:] == [("ai", "b1"), GO_ON]


def test_only_the_latest_answer_of_each_agent_is_sent():
    _, model = run(
        Loop("l", agents("a", "b"), max_iterations=3), {"a": ["a1", "a2", "a3"], "b": ["b1", "b2", "b3"]}
    )
    assert shown(model.requests[-1])[1:] == [("ai", "b2"), ("human", "[a said]\na3")]


@pytest.mark.parametrize(
    ("history", "seen"), [(False, ["3"]), (0, ["3"]), (1, ["2", "3"]), (True, ["1", "2", "3"])]
)
def test_history_can_be_off_or_short(history, seen):
    model = ScriptedModel(echo("a"))
    session = Session(build(Agent("a", "", history=history)), model=model)
    for text in "123":
        session.send(text)
    assert [text for kind, text in shown(model.requests[-1]) if kind == "human"] == seen


def test_a_history_that_the_caller_keeps_is_understood():
    history = [HumanMessage("One"), AIMessage("Yes."), HumanMessage("Two")]
    _, model = run(Agent("a", ""), {"a": ["No."]}, history)
    assert shown(model.requests[0]) == [("human", "One"), ("ai", "Yes."), ("human", "Two")]


def test_an_image_url_in_a_message_is_never_passed_to_a_client_to_fetch():
    blocks = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}},
    ]
    _, model = run(Agent("a", ""), {"a": ["No."]}, [HumanMessage(blocks)])
    assert (
        model.requests[0].messages[0].content
        == "Look\n[An attachment was left out: only inline images can be read.]"
    )


@pytest.mark.parametrize("provider", providers.PROVIDERS)
def test_every_request_is_valid_for_its_provider(provider, monkeypatch):
    """The server refuses a wrong order, an unanswered call and a lost signature."""
    tool = providers.call("ping")
    specialist = Agent("specialist", "", description="Knows.", tools=[ping])
    root = Loop("l", [Agent("boss", "", tools=[ping], sub_agents=[specialist])], max_iterations=2)
    turn = {
        "boss": ["Hm." + tool + providers.call("nope") + providers.transfer("specialist"), "Mine."],
        "specialist": [tool + tool, "First.", tool, providers.transfer("nobody"), providers.transfer("boss")],
    }
    with providers.FakeProvider({name: replies * 2 for name, replies in turn.items()}) as server:
        server.use(monkeypatch, provider)
        session = Session(build(root))
        assert [session.send(text).reply for text in ("One", "Two")] == ["Mine.", "Mine."]
    server.assert_done()


@pytest.mark.parametrize(("answer", "times"), [("Rain falls on the roof all night long.", 1), ("Yes", 2)])
def test_an_answer_that_a_step_carries_into_the_instruction_is_not_sent_again(answer, times):
    wrap = Step("wrap", lambda poem: f"<poem>{poem}</poem>", output_key="wrapped")
    root = Sequential("s", [Agent("a", "", output_key="poem"), wrap, Agent("b", "{wrapped}")])
    _, model = run(root, {"a": [answer], "b": ["Done."]})
    assert model.requests[1].text.count(answer) == times


def test_a_turn_s_reply_stays_in_history_after_a_bare_exit():
    graph = build(Loop("l", [Agent("a", "", tools=[exit_loop])], max_iterations=2))
    model = ScriptedModel({"a": ["Draft.", EXIT, ["Short.", EXIT]]})
    session = Session(graph, model=model)
    assert session.send("Write").reply == "Draft."
    session.send("Shorter")
    assert shown(model.requests[2]) == [("human", "Write"), ("ai", "Draft."), ("human", "Shorter")]
