"""`Ask` and `ask_user`: the next message answers, and the same turn goes on."""

import asyncio
import io
from typing import Literal

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from PIL import Image

from graphtroupe import (
    Agent,
    Ask,
    Context,
    ForEach,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    WiringError,
    ask_user,
    build,
)
from graphtroupe.attachments import attachments_of
from graphtroupe.errors import UsageError
from graphtroupe.events import ModelStarted
from graphtroupe.testing import ScriptedModel, call, recording, replaying


def returns(**options):
    which = Ask("which", "Which order is it?", output_key="order", output_schema=int)
    return build(Sequential("returns", [which, Agent("clerk", "Refund order {order}.")]), **options)


def two_questions(**options):
    asks = [Ask("first", "One?", output_key="one"), Ask("second", "Two, after {one}?", output_key="two")]
    return build(Parallel("form", [Sequential("both", asks)]), **options)


def said(session):
    return [(message.name or message.type, message.text) for message in session.history()]


def seen(request):
    return [message.text for message in request.messages if message.type != "system"]


def test_the_next_message_answers_from_a_new_session_and_the_turn_goes_on():
    model = ScriptedModel({"clerk": ["Refunded.", "Refunded again."]})
    for number, reply in ((1, "Refunded."), (2, "Refunded again.")):
        paused = Session(returns(), "t", model=model).send("A return")
        assert (paused.status, paused.question, paused.approvals) == ("paused", "Which order is it?", [])
        session = Session(returns(), "t", model=model)
        assert session.result().question == paused.to_json()["question"] == "Which order is it?"
        assert said(session)[-1] == ("which", "Which order is it?")
        done = session.send(f" {number}2 ")
        assert (done.status, done.reply, done.question) == ("done", reply, None)
        assert done.state == {"order": number * 10 + 2}
        assert Session.conversations()[0].turns == number
    first = [
        ("human", "A return"),
        ("which", "Which order is it?"),
        ("human", " 12 "),
        ("clerk", "Refunded."),
    ]
    assert said(session)[:4] == first and len(said(session)) == 8
    turn = ["A return", "[which said]\nWhich order is it?", " 12 "]
    assert seen(model.requests[0]) == turn
    assert seen(model.requests[1])[:5] == [*turn, "Refunded.", "A return"]


def test_an_answer_that_breaks_the_schema_is_asked_for_again():
    session = Session(returns(), model=ScriptedModel({"clerk": ["Refunded."]}))
    session.send("A return")
    for wrong in ("not 12, the other one", "1.5"):
        again = session.send(wrong)
        assert again.status == "paused" and again.question.endswith("\nWhich order is it?")
        assert '"order"' in again.question and "Answer with a whole number." in again.question
    assert session.resume().question == again.question
    assert session.send("13").state == {"order": 13}
    answers = [text for who, text in said(session) if who == "human"]
    assert answers == ["A return", "not 12, the other one", "1.5", "13"]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (bool, "Yes", True),
        (bool, "no", False),
        (int, "0", 0),
        (int, "007", 7),
        (Literal["tea", "coffee"], "Tea", "tea"),
        (Literal["1", "2"], "2", "2"),
        (str | None, "12", "12"),
        (list[int], "[1, 2]", [1, 2]),
        (None, '{"a": 1}', '{"a": 1}'),
    ],
)
def test_an_answer_is_read_as_a_person_would_write_it(schema, text, value):
    session = Session(build(Ask("ask", "Well?", output_key="it", output_schema=schema)))
    session.send("Hello")
    assert session.send(text).state == {"it": value}


def test_questions_come_one_at_a_time_in_declared_order():
    def names() -> list[str]:
        return [f"n{number}" for number in range(11)]

    body = Sequential(
        "body", [Ask("size", "Size of {item}?"), Ask("tint", "Tint of {item}?", output_key="t")]
    )
    each = ForEach("each", body, over="names", output_key="tints", concurrency=2)
    both = Parallel("both", [Ask("z", "Z?", output_key="z"), each, Ask("a", "A?", output_key="a")])
    session = Session(build(Sequential("all", [Step("list", names, output_key="names"), both])))
    wanted = ["Z?", *(f"{what} of {name}?" for name in names() for what in ("Size", "Tint")), "A?"]
    result = session.send("Go")
    for question in wanted:
        assert result.question == question
        result = session.send(question.lower())
    assert result.status == "done"
    assert (result.state["z"], result.state["a"]) == ("z?", "a?")
    assert result.state["tints"] == [f"tint of {name}?" for name in names()]
    assert [text for _, text in said(session)] == ["Go", *(t for q in wanted for t in (q, q.lower()))]


def test_a_loop_asks_in_each_round_and_the_reply_is_the_last_answer_of_an_agent():
    check = Ask("check", "Is {draft} good?", output_key="good", output_schema=bool)
    writer = Agent("writer", "Write.", output_key="draft")
    graph = build(Loop("rounds", [writer, check], max_iterations=3, until=lambda good: good))
    session = Session(graph, model=ScriptedModel({"writer": ["one", "two"]}))
    assert session.send("Write").question == "Is one good?"
    assert session.send("no").question == "Is two good?"
    assert session.send("yes").reply == session.result().reply == "two"


def test_ask_user_gives_the_model_each_answer_as_a_result():
    calls = [call("ask_user", question="Where?"), call("ask_user", question="When?")]
    model = ScriptedModel({"planner": [calls, "Booked."], "closer": ["Bye."]})
    blocks = [Agent("planner", "Plan.", tools=[ask_user]), Agent("closer", "Close.")]
    session = Session(build(Sequential("trip", blocks)), model=model)
    assert session.send("A trip").question == "Where?"
    assert asyncio.run(session.asend("Rome")).question == "When?"
    assert session.send("May").reply == "Bye."
    assert seen(model.requests_of("planner")[1]) == ["A trip", "", "Rome", "May"]
    assert seen(model.requests_of("closer")[0])[1:3] == ["[planner said]\nWhere?", "Rome"]
    assert [text for _, text in said(session)] == [
        "A trip",
        "Where?",
        "Rome",
        "When?",
        "May",
        "Booked.",
        "Bye.",
    ]


@pytest.mark.parametrize("way", ["tool", "approved tool", "sub-agent", "step"])
def test_a_question_deep_inside_is_answered_and_enters_the_history(way):
    ask = Ask("which", "Which?", output_key="order", output_schema=int)
    inner = Sequential("inner", [ask, Agent("clerk", "Order {order}.")], description="Returns.")
    desk, replies = {
        "tool": (Agent("desk", "Help.", tools=[inner]), [call("inner", request="x"), "Done."]),
        "approved tool": (
            Agent("desk", "Help.", tools=[Tool(inner, approval=True)]),
            [call("inner", request="x"), "Done."],
        ),
        "sub-agent": (
            Agent("desk", "Help.", sub_agents=[inner]),
            [call("transfer_to_agent", agent_name="inner")],
        ),
        "step": (Step("desk", build(inner)), []),
    }[way]
    model = ScriptedModel({"desk": replies, "clerk": ["Done."]})
    session = Session(build(desk), model=model)
    result = session.send("Hello")
    assert (session.resume(approve=True) if way == "approved tool" else result).question == "Which?"
    assert '"order"' in session.send("none").question
    assert session.send("4").reply == "Done."
    assert "Order 4." in model.requests_of("clerk")[0].system
    assert [text for who, text in said(session) if who == "human"] == ["Hello", "none", "4"]
    model.assert_done()


def test_a_repeated_answer_never_answers_the_next_question():
    session = Session(two_questions())
    session.send("Go", id="1")
    for _ in range(2):
        assert session.send("yes", id="2").question == "Two, after yes?"
        assert session.send("Go", id="1").question == "Two, after yes?"
    with pytest.raises(UsageError, match="other text"):
        session.send("no", id="2")
    for _ in range(2):
        assert session.send("yes", id="3").state == {"one": "yes", "two": "yes"}
    assert Session.conversations()[0].turns == 1


@pytest.mark.parametrize("answer_first", [True, False])
def test_an_answer_approves_nothing_and_an_approval_answers_nothing(answer_first):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "Paid."

    payer = Agent("payer", "Pay.", tools=[Tool(pay, approval=True)])
    graph = build(Parallel("both", [payer, Ask("sure", "Sure?", output_key="sure", output_schema=bool)]))
    session = Session(graph, model=ScriptedModel({"payer": [call("pay"), "Paid."]}))
    result = session.send("Go")
    assert (result.question, [each.name for each in result.approvals]) == ("Sure?", ["pay"])
    if answer_first:
        result = session.send("true")
        assert (result.question, len(result.approvals), paid) == (None, 1, [])
        result = session.resume(approve=True)
    else:
        result = session.resume(approve=True)
        assert (result.question, result.approvals) == ("Sure?", [])
        with pytest.raises(UsageError, match="send a message to answer"):
            session.resume(approve=True)
        result = session.send("true")
    assert (result.status, result.state["sure"], paid) == ("done", True, [1])


def test_a_new_turn_gives_the_question_up_and_keeps_what_was_said():
    session = Session(two_questions())
    session.send("Go")
    session.send("a")
    assert session.send("Start over", new_turn=True).question == "One?"
    assert Session.conversations()[0].turns == 2
    session.send("b")
    assert session.send("c").state == {"one": "b", "two": "c"}
    before = ["Go", "One?", "a", "Two, after a?", "Start over"]
    assert [text for _, text in said(session)] == [*before, "One?", "b", "Two, after b?", "c"]


def test_an_input_with_an_answer_is_refused_unless_it_changes_nothing():
    session = Session(two_questions(inputs={"shop": int}))
    session.send("Go", inputs={"shop": "1"})
    with pytest.raises(UsageError, match=r'input "shop".*new_turn=True'):
        session.send("a", inputs={"shop": 2})
    assert session.send("a", inputs={"shop": "1"}).question == "Two, after a?"
    assert session.send("b").state == {"shop": 1, "one": "a", "two": "b"}


def test_under_invoke_it_is_an_interrupt_and_an_old_answer_is_not_used_twice():
    graph, config = two_questions(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "t"}}
    [waiting] = graph.invoke({"messages": "Go"}, config)["__interrupt__"]
    assert (waiting.value["question"], waiting.response_schema) == ("One?", {"type": "string"})
    for given in (Command(resume="a"), None):
        assert graph.invoke(given, config)["__interrupt__"][0].value["question"] == "Two, after a?"
    done = asyncio.run(graph.ainvoke(Command(resume="b"), config))
    assert [each.text for each in done["messages"]] == ["Go", "One?", "a", "Two, after a?", "b"]


@pytest.mark.parametrize("block", [Ask("asker", "Well?"), Agent("asker", "Ask.", tools=[ask_user])])
def test_with_no_checkpointer_it_fails_by_name(block):
    model = ScriptedModel({"asker": [call("ask_user", question="Well?")]})
    graph = build(Parallel("both", [block], optional=["asker"]))
    with pytest.raises(UsageError, match=r'"asker" asks the user.*no checkpointer'):
        graph.invoke({"messages": "Go"}, context={"model": model})


def test_build_checks_the_question_and_the_key_that_it_writes():
    blocks = [Agent("early", "{order}"), Ask("which", "{who}?", output_key="order"), Ask("blank", " ")]
    with pytest.raises(WiringError) as caught:
        build(Sequential("all", blocks))
    early, unknown, blank = (problem.message for problem in caught.value.problems)
    assert '"which" has not written' in early and "nobody writes" in unknown and "empty" in blank


def test_a_file_sent_with_an_answer_reaches_the_agents_and_the_history():
    def names(context: Context) -> list[str]:
        return [each.name for each in context.attachments]

    blocks = [Ask("photo", "A photo?"), Step("look", names, output_key="names"), Agent("clerk", "Judge.")]
    model = ScriptedModel({"clerk": ["Broken."]})
    session = Session(build(Sequential("claim", blocks)), model=model)
    session.send("It broke")
    assert session.send("", attachments=[("dent.png", png())]).state == {"names": ["dent.png"]}
    for message in (model.requests[0].messages[-1], session.history()[2]):
        assert [each.name for each in attachments_of(message)] == ["dent.png"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("files", [False, True])
def test_an_answer_outlasts_a_run_that_dies_before_its_checkpoint(monkeypatch, files):
    def die(*_, **__):
        raise Killed

    session = Session(two_questions())
    session.send("Go")
    answer = {"id": "1", "attachments": [("a.png", png())] if files else []}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("langgraph.pregel.Pregel.invoke", die)
        session.send("a", **answer)
    assert session.send("a", **answer).status == "stopped"
    assert session.resume().question.endswith("Send it again.\nOne?" if files else "Two, after a?")


def test_a_question_stays_open_while_another_branch_fails():
    payer = Agent("payer", "Pay.", tools=[Tool(settle, approval=True)])
    graph = build(Parallel("both", [payer, Ask("sure", "Sure?", output_key="sure")]))
    script = {"payer": [call("settle"), ValueError("Down."), "Paid."]}
    session = Session(graph, model=ScriptedModel(script))
    session.send("Go")
    failed = session.resume(approve=True)
    assert (failed.status, failed.question, session.result().question) == ("failed", "Sure?", "Sure?")
    assert session.send("yes").state["sure"] == "yes" and session.result().status == "done"


def test_a_fork_asks_again_or_edits_the_answer():
    model = ScriptedModel({"clerk": lambda request: f"Refunded {request.messages[-1].text}."})
    session = Session(returns(), model=model)
    session.send("A return")
    session.send("12")
    edited = session.fork({"order": 13})
    assert edited.resume().reply == "Refunded 13." and said(edited)[2] == ("human", "13")
    assert "```text\n13\n```" in edited.export("markdown")
    again = session.fork({}, at="turn.start")
    assert again.resume().question == "Which order is it?"
    assert again.send("14").reply == "Refunded 14." and said(session)[2] == ("human", "12")


def test_a_recording_replays_with_the_answers_that_are_sent(tmp_path):
    def play(model, answer):
        session = Session(build(Agent("planner", "Plan.", tools=[ask_user])), model=model)
        return [session.send("A trip").question, session.send(answer).reply, session.send("Thanks").reply]

    model = ScriptedModel({"planner": [call("ask_user", question="Where?"), "Booked.", "Bye."]})
    with recording(tmp_path / "tape.json"):
        first = play(model, "Rome")
    assert seen(model.requests[-1]) == ["A trip", "", "Rome", "Booked.", "Thanks"]
    with replaying(tmp_path / "tape.json"):
        assert play(None, "Rome") == first == ["Where?", "Booked.", "Bye."]
    with pytest.raises(AssertionError, match="Oslo"), replaying(tmp_path / "tape.json"):
        play(None, "Oslo")


def test_a_question_and_its_answer_are_no_turn_of_their_own():
    blocks = [Ask("which", "Which?"), Agent("clerk", "Go.", history=1)]
    model = ScriptedModel({"clerk": ["One.", "Two."]})
    session = Session(build(Sequential("all", blocks)), model=model)
    for text in ("First", "a", "Second", "b"):
        session.send(text)
    asked = "[which said]\nWhich?"
    assert seen(model.requests[1]) == ["First", asked, "a", "One.", "Second", asked, "b"]
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    assert [part["text"] for part in session.request(started.call)[1:]] == seen(model.requests[1])


@pytest.mark.parametrize("edit", [[], [Step("which", lambda: "x")], [Ask("other", "Other?")]])
def test_an_answer_is_refused_when_an_edit_has_removed_its_question(edit):
    def graph(blocks):
        return build(Sequential("all", [*blocks, Step("end", lambda: "End.")]))

    Session(graph([Ask("which", "Which?")]), "t").send("Go")
    with pytest.raises(UsageError, match=r'"which".*new_turn=True'):
        Session(graph(edit), "t").send("a", id="1")
    reworded = Session(graph([Ask("which", "Reworded?")]), "t")
    assert reworded.send("a", id="1").reply == "End." and said(reworded)[1] == ("which", "Which?")


def test_a_switch_case_may_ask_and_the_diagram_says_so():
    first = Ask("kind", "Buy or return?", output_key="kind", output_schema=Literal["buy", "return"])
    cases = {"buy": Ask("what", "What?", output_key="it"), "return": Ask("which", "Which?", output_key="it")}
    graph = build(Sequential("desk", [first, Switch("route", on="kind", cases=cases)]))
    session = Session(graph)
    session.send("Hello")
    assert "Answer with buy or return." in session.send("neither").question
    assert session.send("Return").question == "Which?"
    assert session.send("A7").state == {"kind": "return", "it": "A7"}
    assert "asks the user → kind" in graph._repr_mimebundle_()["text/html"]


def png():
    file = io.BytesIO()
    Image.new("RGB", (2, 2)).save(file, "PNG")
    return file.getvalue()


def settle() -> str:
    """Pay."""
    return "Paid."


def test_an_amount_must_be_finite():
    session = Session(build(Ask("amount", "How much?", output_key="amount", output_schema=float)))
    session.send("A refund")
    for text in ("nan", "NaN", "inf", "1e999"):
        assert "finite" in session.send(text).question
    assert session.send("1.5").state == {"amount": 1.5}


def test_an_answer_after_update_state_reaches_its_question():
    asks = [Ask("first", "One?", output_key="one"), Ask("second", "After {one}?", output_key="two")]
    graph = build(Sequential("form", [*asks, Ask("third", "Three?")]), checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": "Go"}, config)
    graph.invoke(Command(resume="a"), config)
    graph.update_state(config, {"one": "b"})
    state = graph.invoke(Command(resume="c"), config)
    assert (state["one"], state["two"], state["__interrupt__"][0].value["question"]) == ("b", "c", "Three?")


def test_a_caller_s_request_ends_with_its_call_s_result_and_not_with_an_answer_given_inside():
    model = ScriptedModel({"boss": [call("which", request="Find out."), "Done."]})
    boss = Agent("boss", "", tools=[Ask("which", "Which order?", description="Asks.")])
    session = Session(build(boss), model=model)
    session.send("A return")
    assert session.send("The tea").reply == "Done."
    assert [(message.type, message.text) for message in model.requests[-1].messages[-3:]] == [
        ("human", "The tea"),
        ("ai", ""),
        ("tool", "The tea"),
    ]
