"""Slips that a first program with state, questions and history makes."""

from contextlib import suppress
from typing import Literal

import pytest

from graphtroupe import Agent, Ask, Context, History, Hooks, Session, Step, Tool, WiringError, build
from graphtroupe.errors import WiringWarning
from graphtroupe.testing import ScriptedModel, call

CART = {"cart": list[str]}


def add(context: Context) -> None:
    """Add a tea."""
    context.set("cart", [*context.keys["cart"], "tea"])


@pytest.mark.parametrize("place", ["tool", "async tool", "rewording tool", "hook", "step"])
@pytest.mark.parametrize(
    "write",
    [
        lambda context: context.set("basket", []),
        lambda context: context.set("cart", 3),
        lambda context: context.keys.update(cart=[]),
    ],
)
def test_code_that_catches_everything_cannot_hide_a_bad_write(place, write):
    def code(context: Context) -> None:
        with suppress(Exception):
            write(context)

    async def later(context: Context) -> None:
        code(context)

    def rewording(context: Context) -> None:
        code(context)
        raise ValueError("Something went wrong.")

    tool = {"async tool": later, "rewording tool": rewording}.get(place, code)
    hooks = Hooks(before_agent=code, writes=CART) if place == "hook" else None
    root = (
        Step("a", code) if place == "step" else Agent("a", "", tools=[Tool(tool, writes=CART)], hooks=hooks)
    )
    result = Session(build(root), model=ScriptedModel({"a": [call(tool.__name__), "Added."]})).send("Go")
    assert result.status == "failed" and ('"cart"' in result.error or '"basket"' in result.error)


def test_reading_a_key_before_its_first_write_names_the_fix():
    model = ScriptedModel({"a": [call("add"), "Sorry."]})
    Session(build(Agent("a", "", tools=[Tool(add, writes=CART)])), model=model).send("Go")
    assert "is not set yet. Give it a value with build(initial=" in model.requests[-1].messages[-1].text


def test_a_misspelt_initial_key_is_warned_of_and_a_constant_is_not(recwarn):
    seller = Agent("a", "", tools=[Tool(add, writes=CART)])
    build(seller, initial={"currency": "EUR"})
    build(seller, initial={"cart": [], "carts": 2})
    assert not recwarn
    with pytest.warns(WiringWarning, match='"crat", which nothing writes. Did you mean "cart"'):
        build(seller, initial={"crat": []})


def test_a_context_with_no_type_is_not_told_to_become_text():
    def forgetful(context):
        """Add a tea."""

    with pytest.warns(WiringWarning, match="Write `context: Context`"):
        build(Agent("a", "", tools=[forgetful]))


@pytest.mark.parametrize("history", [History, "all", None])
def test_a_wrong_history_names_every_form(history):
    with pytest.raises(WiringError, match=r"True, False, a whole number or History\(...\)"):
        build(Agent("a", "", history=history))


@pytest.mark.parametrize(
    ("schema", "answer", "value"),
    [
        (int, "#1042", 1042),
        (int, "12.", 12),
        (bool, "Yes!", True),
        (Literal["S", "L"], "l.", "L"),
        (Literal["Inc", "Inc."], "Inc.", "Inc."),
        (int | str, "#red!", "#red!"),
        (int, "1.5.", None),
    ],
)
def test_an_answer_may_have_a_person_s_punctuation(schema, answer, value):
    session = Session(build(Ask("q", "Which?", output_key="k", output_schema=schema)))
    session.send("Go")
    assert session.send(answer).state.get("k") == value


def test_a_block_whose_write_would_miss_its_callers_key_is_warned_of(recwarn):
    seller = Agent("seller", "", description="Sells.", tools=[Tool(add, writes=CART)])
    build(Agent("desk", "", tools=[seller]))
    build(Agent("desk", "", tools=[Tool(seller, reads=["cart"], writes=["cart"])]), initial={"cart": []})
    assert not recwarn
    with pytest.warns(WiringWarning, match=r'its own "cart", which is lost.*reads=\["cart"\]'):
        build(Agent("desk", "{cart}", tools=[seller]), initial={"cart": []})
