"""`History(summarize=True)`."""

import asyncio
import itertools

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, Ask, ForEach, History, Hooks, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.evals.trajectory import trajectory_of
from graphtroupe.events import ModelStarted, Notice
from graphtroupe.sessions.timeline import fold
from graphtroupe.testing import ScriptedModel, call, recording, replaying


def find(size: int) -> str:
    """Find a product."""
    return "sku-7" + "." * size


def helper(turns=None, **options):
    return Agent("helper", "Help.", history=History(turns, summarize=True), **options)


def scripted(answer="Fine.", summary=None, **fields):
    numbers = itertools.count(1)
    script = {
        "helper": answer if callable(answer) else lambda request: answer,
        "helper.summary": summary or (lambda request: f"Summary {next(numbers)}."),
    }
    return ScriptedModel(script, **fields)


def talk(root, model, count, size=0, **options):
    session = Session(build(root), model=model, **options)
    results = [session.send(f"Message {number}." + " word" * size) for number in range(1, count + 1)]
    assert {result.status for result in results} == {"done"}
    return session, results


def notices(session):
    return [event.text for event in session.events() if isinstance(event, Notice)]


def test_the_request_is_bounded_and_its_start_changes_only_with_a_summary():
    model = scripted()
    session, results = talk(helper(), model, 20, size=1000)
    asked, summaries = model.requests_of("helper"), model.requests_of("helper.summary")
    assert max(len(request.text) for request in asked) < 40_000
    changed = [not new.text.startswith(old.text) for old, new in itertools.pairwise(asked)]
    assert changed == [result.usage["model_calls"] == 2 for result in results[1:]]
    assert sum(changed) == len(summaries) == 3
    assert "Summary 2." in summaries[2].text and "Summary 3." in asked[-1].messages[0].text
    for number in range(1, 21):  # Each turn is in one place, and in no other.
        assert sum(f"Message {number}." in each.text for each in (*summaries, asked[-1])) == 1
    assert len(session.history()) == 40
    for turn in (7, 8, 9, 20):
        for event in session.events(turn):
            if isinstance(event, ModelStarted):
                shown = [message["text"] for message in session.request(event.call)[1:]]
                sent = asked[turn - 1] if event.agent == "helper" else summaries[0]
                assert shown == [message.text for message in sent.messages]


def test_a_short_conversation_is_sent_as_it_is():
    model = scripted()
    talk(helper(), model, 3)
    assert [len(request.messages) for request in model.requests] == [1, 3, 5]


@pytest.mark.parametrize("turns", [0, 1, 4])
def test_with_a_number_of_turns_all_the_others_are_summarised(turns):
    model = scripted()
    session, _ = talk(helper(turns), model, 7)
    last = model.requests[-1]
    assert len(last.messages) <= 2 * turns + 2
    for number in range(1, 8):
        assert sum(f"Message {number}." in r.text for r in (*model.requests_of("helper.summary"), last)) == 1
    started = [event for event in session.events() if isinstance(event, ModelStarted)][-1]
    assert [m["text"] for m in session.request(started.call)[1:]] == [m.text for m in last.messages]


def finding(size):
    return lambda request: "Found." if request.messages[-1].type == "tool" else call("find", size=size)


def test_results_shrink_before_any_turn_is_summarised_and_a_summary_reads_them():
    model = scripted(finding(20_000))
    talk(helper(tools=[find]), model, 6)
    assert not model.requests_of("helper.summary") and "was left out" in model.requests[-1].text
    model = scripted(finding(300))
    talk(helper(1, tools=[find]), model, 3)
    (summary,) = model.requests_of("helper.summary")
    assert 'Assistant called: find {"size": 300}\nResult of find: sku-7...' in summary.text


def test_a_failed_summary_is_tried_once_in_a_turn_and_fails_nothing():
    model = scripted(finding(1), [ValueError("Broken."), "Summary 1."])
    session, _ = talk(helper(1, tools=[find]), model, 3)
    assert any("were not summarised" in text and "Broken" in text for text in notices(session))
    session.send("Message 4.")
    assert "Message 1." in model.requests_of("helper.summary")[1].text
    assert '"helper" now sees 2 earlier turns only as a summary.' in notices(session)


def test_a_summary_never_takes_the_last_call_of_the_budget():
    session, _ = talk(helper(1), scripted(), 3, context={"max_model_calls": 1})
    assert any("budget" in text for text in notices(session))


def test_a_summary_counts_in_the_budget():
    session, _ = talk(Sequential("both", [helper(1)]), scripted(), 2)
    root = Sequential("both", [helper(1), Agent("second", "Check.")])
    model = ScriptedModel({"helper": "Fine.", "helper.summary": "Summary.", "second": "Checked."})
    session = Session(build(root), session.thread, model=model, context={"max_model_calls": 2})
    assert "budget of 2" in session.send("More.").error


def test_a_hook_masks_what_the_summary_reads():
    def mask(context, request):
        for message in request.messages:
            message.content = message.text.replace("Message", "***")

    model = scripted()
    talk(helper(1, hooks=Hooks(before_model=mask)), model, 3)
    assert "*** 1." in model.requests_of("helper.summary")[0].text


def test_a_small_window_bounds_the_summary_and_its_request():
    model = scripted(summary=lambda request: "long " * 5000, profile={"max_input_tokens": 4000})
    session, _ = talk(helper(), model, 8, size=400)
    assert max(len(request.text) for request in model.requests) < 3000 * 3.3
    assert "A part was left out" in model.requests[-1].messages[0].text
    assert not any("was not shown" in text for text in notices(session))


def test_a_question_and_its_answer_are_summarised_with_their_turn():
    model = scripted()
    session = Session(build(Sequential("desk", [Ask("which", "Which?"), helper(2)])), model=model)
    for number in range(1, 5):
        session.send(f"Message {number}.")
        session.send(f"Answer {number}.")
    (summary,) = model.requests_of("helper.summary")
    assert "Answer 2." in summary.text and "Message 3." not in summary.text
    assert model.requests[-1].messages[1].text == "Message 3."


def test_a_summary_is_no_part_of_the_route_that_evals_check():
    session, results = talk(helper(0), scripted(), 2)
    assert results[-1].usage["model_calls"] == 2
    assert trajectory_of(results[-1], "helper", fold(session.events())).route == [("helper",)]


def three() -> list[int]:
    return [1, 2, 3]


@pytest.mark.parametrize(
    "place",
    [
        lambda agent: Parallel("both", [agent, Step("other", lambda: "Other.")]),
        lambda agent: Sequential(
            "all", [Step("three", three, output_key="n"), ForEach("each", agent, over="n", concurrency=3)]
        ),
    ],
)
@pytest.mark.parametrize("tools", [[], [find]])
def test_one_summary_serves_a_branch_or_all_items_and_is_kept(place, tools):
    model = scripted()
    talk(place(helper(2, tools=tools)), model, 5)
    assert len(model.requests_of("helper.summary")) == 1
    assert "Summary 1." in model.requests[-1].messages[0].text


def test_a_summary_survives_a_pause_and_a_fork():
    model = scripted(lambda r: call("find", size=1) if r.messages[-1].text == "Buy." else "Fine.")
    session, _ = talk(helper(2, tools=[Tool(find, approval=True)]), model, 3)
    assert session.send("Buy.").status == "paused"
    assert session.resume(approve=True).usage["model_calls"] == 3
    fork = session.fork({}, at="helper")
    fork.resume()
    fork.send("Thanks.")
    assert len(model.requests_of("helper.summary")) == 1
    assert all("Summary 1." in request.messages[0].text for request in model.requests[-3:])


def test_a_summary_is_kept_under_ainvoke():
    model, graph = scripted(), build(helper(2), checkpointer=InMemorySaver())
    for text in "abcde":
        given = {"messages": [("user", text)]}, {"configurable": {"thread_id": "t"}}
        asyncio.run(graph.ainvoke(*given, context={"model": model}))
    assert [message.text[-10:] for message in model.requests[-1].messages[:2]] == ["Summary 1.", "c"]


def test_a_recording_with_a_summary_replays(tmp_path):
    with recording(tmp_path / "talk.json"):
        talk(helper(2), scripted(), 5)
    with replaying(tmp_path / "talk.json"):
        _, results = talk(helper(2), "gemini:any", 5)
    assert [result.usage["model_calls"] for result in results] == [1, 1, 1, 2, 1]
