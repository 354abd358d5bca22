"""What an agent remembers of its own tool calls in earlier turns."""

import asyncio
import itertools

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, ForEach, History, Loop, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.errors import LimitError, WiringError
from graphtroupe.events import ModelStarted, Notice
from graphtroupe.testing import ScriptedModel, call, recording, replaying


def find(name: str, size: int = 0) -> str:
    """Find a product."""
    return f"sku-{name}" + "." * size


def finds(size=0):
    """Looks up the user's last message once, and then answers."""

    def reply(request):
        if request.messages[-1].type == "tool":
            return "Found."
        said = [m.text for m in request.messages if m.type == "human" and m.text[0] != "["]
        return call("find", name=next(text for text in reversed(said) if text != "Go on."), size=size)

    return reply


def seller(**options):
    return Agent("seller", "Sell.", **{"tools": [find], **options})


def talk(root, *messages, size=0, **script):
    model = ScriptedModel({"seller": finds(size), **script})
    session = Session(build(root), model=model)
    for message in messages:
        assert session.send(message).status == "done"
    return session, model


def results(request):
    return [message.text for message in request.messages if message.type == "tool"]


def test_an_agent_sees_its_earlier_calls_and_nobody_else_does():
    root = Sequential("desk", [seller(), Agent("clerk", "Check.", tools=[find])])
    session, model = talk(root, "tea", "jam", clerk=lambda request: "Checked.")
    assert model.requests_of("seller")[2].text.splitlines()[2:] == [
        "tea",
        'find({"name": "tea", "size": 0})',
        "sku-tea",
        "Found.",
        "[clerk said]",
        "Checked.",
        "jam",
    ]
    assert "sku" not in model.requests_of("clerk")[1].text
    assert [message.text for message in session.history()][:3] == ["tea", "Found.", "Checked."]
    assert "sku" not in repr(session.history())


def two() -> list[int]:
    return [1, 2]


def other():
    return Step("other", lambda: "Other.")


def each(body):
    return Sequential("all", [Step("two", two, output_key="two"), ForEach("each", body, over="two")])


@pytest.mark.parametrize(
    ("place", "times"),
    [
        (lambda agent: Parallel("both", [other(), agent]), 1),
        (lambda agent: Loop("again", [agent], max_iterations=2), 2),
        (lambda agent: Loop("again", [Parallel("both", [agent, other()])], max_iterations=2), 2),
        (each, 2),
        (lambda agent: Parallel("both", [each(agent), other()]), 2),
        (lambda agent: each(Parallel("both", [agent, other()])), 2),
        (lambda agent: Loop("again", [Parallel("both", [each(agent), other()])], max_iterations=2), 4),
    ],
)
def test_calls_are_remembered_once_from_any_depth(place, times):
    _, model = talk(place(seller()), "tea", "jam")
    assert results(model.requests[-1]).count("sku-tea") == times


def test_a_block_used_as_a_tool_is_remembered_but_remembers_nothing():
    boss = Agent("boss", "Lead.", tools=[seller(description="Sells.")])
    script = [call("seller", request="tea"), "Done.", call("seller", request="jam"), "Done."]
    _, model = talk(boss, "one", "two", boss=script)
    assert results(model.requests_of("boss")[2]) == ["Found."]
    assert results(model.requests_of("seller")[2]) == []


@pytest.mark.parametrize(
    ("history", "seen", "first"),
    [
        (History(), ["sku-a", "sku-b"], "a"),
        (History(tools=False), [], "a"),
        (History(turns=1), ["sku-b"], "b"),
        (1, ["sku-b"], "b"),
        (History(0), [], "c"),
        (False, [], "c"),
    ],
)
def test_history_says_what_is_seen(history, seen, first):
    request = talk(seller(history=history), "a", "b", "c")[1].requests[-2]
    assert (results(request), request.messages[0].text) == (seen, first)


@pytest.mark.parametrize(
    "options",
    [
        {"history": History(-1)},
        {"history": History(True)},
        {"history": History(tools=3)},
        {"max_tool_rounds": 0},
    ],
)
def test_wrong_options_are_reported(options):
    with pytest.raises(WiringError, match=r"turns is|tools is 3|max_tool_rounds is 0"):
        build(seller(**options))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_it_works_with_a_plain_checkpointer(asynchronous):
    model, graph = ScriptedModel({"seller": finds()}), build(seller(), checkpointer=InMemorySaver())
    for text in ("tea", "jam"):
        given = ({"messages": [("user", text)]}, {"configurable": {"thread_id": "t"}})
        context = {"model": model}
        output = (
            asyncio.run(graph.ainvoke(*given, context=context))
            if asynchronous
            else graph.invoke(*given, context=context)
        )
    assert results(model.requests[-1]) == ["sku-tea", "sku-jam"]
    assert list(output) == ["messages"] and len(output["messages"]) == 4


def test_old_results_shrink_in_large_steps_and_every_request_can_be_shown():
    session, model = talk(seller(), *map(str, range(24)), size=5000)
    firsts = model.requests[::2]
    assert max(len(request.text) for request in firsts) < 55_000
    assert all(len(results(request)[-1]) > 5000 for request in firsts[1:])
    assert results(firsts[-1])[0] == "[An older result of 5,005 characters was left out.]"
    cuts = [not new.text.startswith(old.text) for old, new in itertools.pairwise(firsts)]
    assert sum(cuts) == 3
    assert any(isinstance(e, Notice) and "short form" in e.text for e in session.events(cuts.index(True) + 2))
    for turn in (2, 10, 11, 24):
        started = next(event for event in session.events(turn) if isinstance(event, ModelStarted))
        assert len(str(started.messages)) < 500
        shown = [message["text"] for message in session.request(started.call)[1:]]
        assert shown == [message.text for message in firsts[turn - 1].messages]


def test_a_result_over_the_whole_budget_stays_for_one_turn():
    _, model = talk(seller(), "a", "b", "c", seller=[call("find", name="a", size=60_000), "A.", "B.", "C."])
    assert [len(results(request)[0]) > 60_000 for request in model.requests[2:]] == [True, False]


def test_the_lines_have_a_budget_too():
    many = [call("find", name=f"{index:0150}", size=300) for index in range(60)]
    _, model = talk(seller(), *"abcde", seller=[many, "Found."] * 4 + ["Bye."])
    assert "[Your tool calls up to here, 120 in all, were left out.]" in model.requests[-1].text
    assert len(results(model.requests[-1])) == 120


def test_results_give_way_to_a_small_window_before_turns_do():
    model = ScriptedModel({"seller": finds(6000)}, profile={"max_input_tokens": 6000})
    session = Session(build(seller()), model=model)
    for text in "abcd":
        session.send(text)
    request = model.requests[-2]
    assert request.messages[0].text == "a"
    assert [len(text) > 6000 for text in results(request)] == [False, False, True]
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    assert [m["text"] for m in session.request(started.call)[1:]] == [m.text for m in request.messages]


def test_a_call_that_was_given_up_gets_a_result_that_says_so():
    model = ScriptedModel({"seller": [call("find", name="tea"), "Fine."]})
    session = Session(build(seller(tools=[Tool(find, approval=True)])), model=model)
    assert session.send("tea").status == "paused"
    assert session.send("Never mind.").reply == "Fine."
    assert [message.type for message in model.requests[1].messages] == ["human", "ai", "tool", "human"]
    assert "given up" in results(model.requests[1])[0]


def pay() -> str:
    """Pay."""
    return "Paid."


@pytest.mark.parametrize(
    ("place", "unanswered"), [(lambda agent: agent, 1), (lambda agent: Parallel("both", [agent, other()]), 0)]
)
def test_calls_that_finished_in_a_turn_that_was_given_up_are_remembered(place, unanswered):
    script = [call("find", name="tea"), [call("find", name="jam"), call("pay")], "Fine."]
    model = ScriptedModel({"seller": script})
    session = Session(build(place(seller(tools=[find, Tool(pay, approval=True)]))), model=model)
    assert [session.send(text).status for text in ("Buy.", "Never mind.")] == ["paused", "done"]
    seen = results(model.requests[-1])
    assert (
        seen[:2] == ["sku-tea", "sku-jam"]
        and ["given up" in text for text in seen[2:]] == [True] * unanswered
    )


def test_a_removed_tool_is_told_as_text():
    model = ScriptedModel({"seller": [call("find", name="tea"), "Found.", "Bye."]})
    for tools in ([find], []):
        session = Session(build(seller(tools=tools)), "t", model=model)
        session.send("tea")
    assert results(model.requests[-1]) == []
    assert '[You called find with {"name": "tea"}, and it gave]\nsku-tea' in model.requests[-1].text


def test_call_ids_that_repeat_are_made_unique():
    same = AIMessage("", tool_calls=[{"id": "call_0", "name": "find", "args": {"name": "tea"}}])
    _, model = talk(seller(), "a", "b", "c", seller=[same, "Found."] * 3)
    ids = [message.tool_call_id for message in model.requests[-1].messages if message.type == "tool"]
    assert len(set(ids)) == 3 and ids[-1] == "call_0"


def test_a_fork_remembers_only_its_own_past():
    session, model = talk(seller(), "a", "b")
    point = session.steps()[-1]
    session.send("c")
    fork = session.fork({}, at=point.id)
    fork.resume()
    fork.send("d")
    assert results(model.requests[-1]) == ["sku-a", "sku-b", "sku-d"]


def test_a_recording_with_remembered_calls_replays(tmp_path):
    with recording(tmp_path / "talk.json"):
        talk(seller(), *"abcd", size=20_000)
    with replaying(tmp_path / "talk.json"):
        assert talk(seller(), *"abcd")[1].requests == []


@pytest.mark.parametrize("rounds", [1, 12])
def test_an_agent_has_its_own_cap_on_tool_rounds(rounds):
    model = ScriptedModel({"seller": lambda request: call("find", name="tea")})
    with pytest.raises(LimitError, match=f"limit of {rounds} rounds.*Raise its max_tool_rounds"):
        build(seller(max_tool_rounds=rounds)).invoke(
            {"messages": [("user", "tea")]}, context={"model": model}
        )
    assert len(model.requests) == rounds + 1


def test_running_a_turn_again_from_any_checkpoint_remembers_each_call_once():
    model, graph = ScriptedModel({"seller": finds()}), build(seller(), checkpointer=InMemorySaver())
    thread, context = {"configurable": {"thread_id": "t"}}, {"model": model}
    for text in "ab":
        graph.invoke({"messages": [("user", text)]}, thread, context=context)
    for snapshot in list(graph.get_state_history(thread))[1:5]:  # As Studio does.
        graph.invoke(None, snapshot.config, context=context)
        graph.invoke({"messages": [("user", "c")]}, thread, context=context)
        assert results(model.requests[-1]) == ["sku-a", "sku-b", "sku-c"]
