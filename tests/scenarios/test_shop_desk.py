import itertools
import json

import pytest

from graphs.shop_desk import graph
from graphtroupe import Context, Session
from graphtroupe.testing import ScriptedModel
from graphtroupe.testing import call as scripted_call
from tests.sessions.teams import power_cut
from tests.support.providers import call
from tests.support.scenarios import PURCHASE
from tools import shop


def stock(result, sku):
    context = Context(agent="seller", keys=result.state)
    return shop.search_products(sku, context)["matches"][0]["stock"]


def statuses(result):
    return {order["number"]: order["status"] for order in result.state["orders"]}


def test_a_purchase_and_its_return_with_a_new_session_for_each_message(start, server):
    thread = start("shop_desk").thread
    found, added, removed, bought = (Session(graph, thread).send(text) for text in PURCHASE)
    assert "Green tea $6.50" in found.reply and "made up" in found.reply
    assert [line["sku"] for line in added.state["cart"]] == ["T1", "T3"] and "$11.45" in added.reply
    assert removed.state["cart"] == [{"sku": "T1", "quantity": 1}]
    assert "1004" in bought.reply and "$6.50" in bought.reply and bought.state["cart"] == []
    assert (stock(removed, "T1"), stock(bought, "T1"), stock(bought, "T3")) == (20, 19, 8)
    assert "placed" in Session(graph, thread).send("Where is order 1004?").reply

    assert Session(graph, thread).send("I want to return it.").question == "What is the order's number?"
    assert "whole number" in Session(graph, thread).send("The tea").question
    returned = Session(graph, thread).send("1004")
    assert (returned.status, statuses(returned)[1004], stock(returned, "T1")) == ("done", "refunded", 20)


def test_each_conversation_and_each_fork_has_its_own_shop(start):
    session = start("shop_desk")
    for text in PURCHASE:
        bought = session.send(text)
    assert stock(Session(graph).send(PURCHASE[0]), "T1") == 20
    assert statuses(session.fork({}, at="seller").send("Return order 1004."))[1004] == "refunded"
    assert session.send("Where is order 1004?").state["orders"] == bought.state["orders"]


@pytest.mark.parametrize(("approve", "status"), [(True, "refunded"), (False, "delivered")])
def test_a_large_refund_waits_for_a_person(start, approve, status):
    session = start("shop_desk")
    waiting = session.send("Return order 1002.")
    assert [approval.args for approval in waiting.approvals] == [{"order": 1002, "amount": 249}]
    assert statuses(waiting)[1002] == "delivered"
    assert statuses(session.resume(approve=approve))[1002] == status


def test_a_number_that_the_model_guessed_is_asked_for(start):
    session = start("shop_desk", {"triage": {"kind": "return", "order": 1001}})
    assert session.send("Return order 10012.").question == "What is the order's number?"


@pytest.mark.parametrize(
    ("calls", "error"),
    [
        ([("refund", {"order": 1002, "amount": 99})], "which is $249.00"),
        ([("refund", {"order": 1001, "amount": 13})] * 2, "refunded already"),
        ([("refund", {"order": 7, "amount": 1})], "no order 7"),
        ([("add_item", {"sku": "C2", "quantity": 2}), ("add_item", {"sku": "c2"})], "is 2, not 3"),
        ([("add_item", {"sku": "T1", "quantity": -1})], "greater than 0"),
        ([("add_item", {"sku": "tea"})], "T1 (Green tea)"),
        ([("remove_item", {"sku": "T1"})], "not in the cart"),
        ([("add_item", {"sku": "T1"}), ("checkout", {}), ("checkout", {})], "cart is empty"),
    ],
)
def test_the_shop_refuses_a_wrong_call(start, server, calls, error):
    first, *others = (call(name, **args) for name, args in calls)
    agent, message = ("returns-clerk", "Return 1001") if calls[0][0] == "refund" else ("seller", "Hello")
    result = start("shop_desk", {agent: [sum(others, first), "Sorry."]}).send(message)
    assert error in json.loads(server.requests[-1].last.text)["error"]
    assert (result.status, statuses(result)[1002]) == ("done", "delivered")


def test_a_crash_at_any_point_of_a_checkout_lowers_the_stock_once():
    buy = [scripted_call("add_item", sku="T1", quantity=2), scripted_call("checkout")]
    model = ScriptedModel(
        {
            "triage": lambda _: {"kind": "buy"},
            "seller": lambda asked: "Done." if asked.messages[-1].type == "tool" else buy,
        }
    )
    for last in itertools.count(1, 2):
        session, count = Session(graph, model=model), itertools.count()
        with power_cut(lambda *_: next(count) == last) as cut:  # noqa: B023
            session.send("Two green teas, and check out.")
        if not cut:
            break
        result = session.resume()
        assert (result.status, stock(result, "T1"), max(statuses(result))) == ("done", 18, 1004)
    assert last > 12
