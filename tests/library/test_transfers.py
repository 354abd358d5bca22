"""Supervisors, and who takes the next turn."""

import pytest

from graphtroupe import Agent, Parallel, Sequential, Session, build
from graphtroupe.errors import LimitError, ModelError
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import run, said, shown, transfer


def specialist(name, **options):
    return Agent(name, "", description=f"Handles {name}.", **options)


def desk(*sub_agents, **options):
    return Agent(
        "desk", "", sub_agents=sub_agents or [specialist("orders"), specialist("repairs")], **options
    )


def talk(root, script, turns):
    model = ScriptedModel(script)
    session = Session(build(root), model=model)
    replies = [session.send(f"Turn {number}").reply for number in range(turns)]
    model.assert_done()
    return replies, model


def test_the_specialist_replies_and_keeps_the_next_turn():
    script = {"desk": [["One moment.", transfer("orders")]], "orders": ["o1", "o2", transfer("repairs")]}
    replies, model = talk(desk(), script | {"repairs": ["r1", "r2"]}, 4)
    assert replies == ["o1", "o2", "r1", "r2"]
    assert shown(model.requests_of("orders")[0]) == [("human", "Turn 0")]
    assert shown(model.requests_of("repairs")[0])[-1] == ("human", "[orders handed the conversation to you]")


def test_the_parent_takes_over_again_after_a_transfer_back():
    script = {"desk": [transfer("orders"), "d1", "d2"], "orders": ["o1", transfer("desk")]}
    assert talk(desk(), script, 3)[0] == ["o1", "d1", "d2"]


@pytest.mark.parametrize("wrap", [lambda block: block, lambda block: Parallel("p", [block])])
def test_every_turn_starts_at_the_root(wrap):
    root = Sequential("s", [Agent("first", ""), wrap(desk()), Agent("last", "")])
    script = {
        "first": ["f1", "f2"],
        "desk": [transfer("orders")],
        "orders": ["o1", "o2"],
        "last": ["l1", "l2"],
    }
    assert talk(root, script, 2)[0] == ["l1", "l2"]


def test_nested_supervisors_hand_straight_down():
    root = desk(specialist("orders", sub_agents=[specialist("refunds")]))
    script = {"desk": [transfer("orders")], "orders": [transfer("refunds")], "refunds": ["r1", "r2"]}
    assert talk(root, script, 2)[0] == ["r1", "r2"]


@pytest.mark.parametrize(
    "target",
    [specialist("x", transfer_to=["peers"]), Sequential("x", [Agent("y", "")], description="A workflow.")],
)
def test_the_parent_takes_the_next_turn_from_a_block_that_cannot_hand_back(target):
    speaker = "x" if isinstance(target, Agent) else "y"
    replies, model = talk(desk(target), {"desk": [transfer("x"), "d"], speaker: ["answer"]}, 2)
    assert replies == ["answer", "d"]
    assert list(model.requests_of(speaker)[0].tools) == []


@pytest.mark.parametrize(("allowed", "valid"), [(["parent"], "desk"), (["peers"], "repairs")])
def test_a_forbidden_or_unknown_target_gets_a_correction(allowed, valid):
    root = desk(specialist("orders", transfer_to=allowed), specialist("repairs"))
    wrong = "repairs" if valid == "desk" else "desk"
    _, model = run(root, {"desk": [transfer("orders")], "orders": [transfer(wrong), "Fine."]})
    assert (
        f'no agent \\"{wrong}\\" to transfer to. Use one of: {valid}.' in model.requests[-1].messages[-1].text
    )


def test_endless_wrong_targets_fail_the_turn():
    with pytest.raises(ModelError, match='"desk" made a wrong call 3 times'):
        run(desk(), {"desk": lambda _: transfer("nobody")})


def test_the_tool_runs_and_the_first_transfer_wins():
    ran = []

    def note() -> None:
        ran.append(True)

    script = {"desk": [[transfer("repairs"), call("note"), transfer("orders")]], "repairs": ["r"]}
    state, _ = run(desk(tools=[note]), script)
    assert (ran, said(state)) == ([True], [("repairs", "r")])


def test_transfers_have_a_cap():
    script = {"desk": lambda _: transfer("orders"), "orders": lambda _: transfer("desk")}
    with pytest.raises(LimitError, match=r"limit of 8 transfers.*GRAPHTROUPE_MAX_TRANSFERS"):
        run(desk(), script)


def test_a_stored_specialist_that_no_longer_exists_is_passed_over():
    Session(build(desk()), "t", model=ScriptedModel({"desk": [transfer("orders")], "orders": ["o"]})).send(
        "One"
    )
    edited = Session(build(desk(specialist("repairs"))), "t", model=ScriptedModel({"desk": ["d"]}))
    assert edited.send("Two").reply == "d"
