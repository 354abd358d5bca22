"""Tools and hooks that write declared keys, and keys with initial values."""

import asyncio
import threading

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from graphtroupe import (
    Agent,
    Context,
    ForEach,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    build,
    call_tool,
)
from graphtroupe.errors import ContextError, WiringWarning
from graphtroupe.events import KeysWritten, Notice, ToolFinished
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import PATIENCE, problem, run, transfer

CART = {"cart": list[str]}
EMPTY = {"initial": {"cart": []}}


def add(sku: str, context: Context) -> str:
    context.set("cart", [*context.keys["cart"], sku])
    return f"{len(context.keys['cart'])} in the cart"


ADD = Tool(add, writes=CART)


def seller(*tools, name="seller", **options):
    return Agent(name, "Cart: {cart}", tools=tools or [ADD], **options)


def adds(*skus):
    return [call("add", sku=sku) for sku in skus]


def results(request):
    return [message.text for message in request.messages if message.type == "tool"]


def once(function, **options):
    """The state, the model and the events after one call of a tool that may write the cart."""
    graph, events = build(seller(Tool(function, writes=CART, **options)), **EMPTY), []
    model = ScriptedModel({"seller": [call(function.__name__), "ok"]})
    result = Session(graph, model=model).send("Hi", on_event=events.append)
    return result.state, model, events


@pytest.mark.parametrize("asynchronous", [False, True])
def test_calls_that_share_a_key_run_in_order_and_each_sees_the_one_before(asynchronous):
    state, model = run(seller(), {"seller": [adds("a", "b", "c"), "ok"]}, asynchronous=asynchronous, **EMPTY)
    first, last = model.requests
    assert state["cart"] == ["a", "b", "c"]
    assert ("Cart: []" in first.system, 'Cart: ["a", "b", "c"]' in last.system) == (True, True)
    assert results(last) == ["1 in the cart", "2 in the cart", "3 in the cart"]


def test_other_calls_still_run_at_once():
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def put(key: str, context: Context) -> None:
        barrier.wait()
        context.set(key, key)

    def left(context: Context) -> None:
        put("left", context)

    def right(context: Context) -> None:
        put("right", context)

    def look() -> None:
        barrier.wait()

    tools = [Tool(left, writes={"left": str}), Tool(right, writes={"right": str}), look, ADD]
    reply = [call("left"), *adds("a", "b"), call("right"), call("look")]
    state, _ = run(seller(*tools), {"seller": [reply, "ok"]}, **EMPTY)
    assert (state["left"], state["right"], state["cart"]) == ("left", "right", ["a", "b"])


def test_an_async_tool_writes_and_a_transfer_waits_for_every_call():
    async def add(sku: str, context: Context) -> None:
        await asyncio.sleep(0)
        context.set("cart", [*context.keys["cart"], sku])

    root = seller(Tool(add, writes=CART), sub_agents=[Agent("till", "Pay {cart}", description="Pays.")])
    _, model = run(root, {"seller": [[transfer("till"), *adds("a", "b")]], "till": ["ok"]}, **EMPTY)
    assert 'Pay ["a", "b"]' in model.requests_of("till")[0].system


@pytest.mark.parametrize(("keep", "second"), [(["cart"], ["a", "b"]), ([], ["b"])])
def test_initial_fills_only_what_is_not_kept(keep, second):
    model = ScriptedModel({"seller": [adds("a"), "ok", adds("b"), "ok"]})
    session = Session(build(seller(), keep=keep, **EMPTY), model=model)
    assert [session.send("Hi").state["cart"] for _ in range(2)] == [["a"], second]


def test_an_input_wins_over_initial_and_becomes_optional():
    graph = build(Step("echo", lambda city: city), inputs={"city": str}, initial={"city": "Oslo"})
    session = Session(graph, model=ScriptedModel({}))
    assert [session.send("Hi", inputs={"city": "Rome"}).reply, session.send("Hi").reply] == ["Rome", "Oslo"]


def test_a_user_key_follows_the_user_and_initial_does_not_replace_it():
    def visit(context: Context) -> None:
        context.set("user:visits", context.keys["user:visits"] + 1)

    agent = Agent("a", "", tools=[Tool(visit, writes={"user:visits": int})])
    graph, model = build(agent, initial={"user:visits": 0}), ScriptedModel({"a": [call("visit"), "ok"] * 3})
    seen = [Session(graph, user=user, model=model).send("Hi").state["user:visits"] for user in "aab"]
    assert seen == [1, 2, 1]


@pytest.mark.parametrize("place", [lambda agent: agent, lambda agent: Parallel("p", [agent])])
@pytest.mark.parametrize(("initial", "then"), [({"order": 7}, {"order": None}), (None, {})])
def test_none_clears_a_key_whose_type_allows_it(place, initial, then):
    def choose(context: Context, order: int | None = None) -> None:
        context.set("order", order)

    def look(context: Context) -> dict:
        return dict(context.keys)

    agent = Agent("a", "", tools=[Tool(choose, writes={"order": int | None})])
    root = Sequential("s", [place(agent), Step("look", look, output_key="seen")])
    state, _ = run(root, {"a": [call("choose", order=1), call("choose"), "ok"]}, initial=initial)
    assert (state["seen"], "order" in state) == (then, False)


@pytest.mark.parametrize(("initial", "replies"), [(None, ["ok"]), (7, [call("clear"), "ok"])])
def test_a_switch_may_have_a_case_for_an_initial_key_that_holds_none(initial, replies):
    def clear(context: Context) -> None:
        context.set("order", None)

    switch = Switch("w", on="order", cases={None: Step("none", lambda: "None yet.")}, default=None)
    root = Sequential("s", [Agent("a", "", tools=[Tool(clear, writes={"order": int | None})]), switch])
    state, _ = run(root, {"a": replies}, initial={"order": initial})
    assert state["messages"][-1].text == "None yet."


class Item(BaseModel):
    price: int
    code: SecretStr

    @field_validator("price")
    @classmethod
    def in_cents(cls, price):
        return price * 100


def test_items_that_are_handed_back_are_not_validated_again():
    def add(sku: int, context: Context) -> None:
        context.set("cart", [*context.keys["cart"], {"price": sku, "code": f"s{sku}"}])

    def total(cart: list[Item]) -> str:
        return " ".join(f"{item.price}{item.code.get_secret_value()}" for item in cart)

    root = Sequential("s", [seller(Tool(add, writes={"cart": list[Item]})), Step("total", total)])
    state, model = run(root, {"seller": [adds(1, 2), "ok"]}, **EMPTY)
    assert state["messages"][-1].text == "100s1 200s2"
    assert "s1" not in model.requests[-1].system


@pytest.mark.parametrize("how", ["raises", "returns an error", "times out"])
def test_a_call_that_fails_writes_nothing(how):
    release = threading.Event()

    def spoil(context: Context):
        context.set("cart", ["x"])
        if how == "raises":
            raise OSError("down")
        return release.wait(PATIENCE) if how == "times out" else {"error": "no"}

    state, model, events = once(spoil, timeout=0.3 if how == "times out" else None)
    release.set()
    assert (state["cart"], "error" in results(model.requests[-1])[0]) == ([], True)
    assert [event.keys for event in events if isinstance(event, ToolFinished)] == [{}]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda c: c.set("kart", []), 'wrote "kart", which it does not declare. Declare it with Tool'),
        (lambda c: c.set("cart", 5), r'wrote "cart", which must be list\[str\]: .* Correct the value'),
        (lambda c: c.set("cart", None), 'wrote "cart", which must be list'),
        (lambda c: c.keys.__setitem__("cart", []), r'context.keys\["cart"\].* context.set\("cart", value\)'),
        (lambda c: c.keys.update(cart=[]), r'context.set\("cart", value\)'),
        (lambda c: c.keys.update({"cart": []}), r'context.set\("cart", value\)'),
        (lambda c: setattr(c, "keys", {}), "which is read-only. Call context.set"),
        (lambda c: c.keys.pop("cart"), r'context.set\("cart", value\)'),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_a_bad_write_fails_the_turn_and_names_the_key_and_the_fix(action, words, inside):
    def bad(context: Context) -> None:
        action(context)

    root = seller(Tool(bad, writes=CART), description="Sells.")
    if inside:  # Neither a block used as a tool nor an optional branch may swallow it.
        boss = Agent("boss", "", tools=[Tool(root, reads=["cart"], writes=["cart"])])
        root = Parallel("p", [boss], optional=["boss"])
    with pytest.raises(ContextError, match=f'The tool "bad" .*{words}'):
        run(root, {"boss": [call("seller", request="x")], "seller": [call("bad")]}, **EMPTY)


def test_code_that_cannot_declare_a_write_is_told_what_to_do():
    def write(context: Context) -> str:
        context.set("x", 1)
        return ""

    with pytest.raises(ContextError, match='give the step output_key="x"'):
        run(Step("s", write), {})
    with pytest.raises(ContextError, match='Under call_tool, "add" cannot write "cart"'):
        run(Step("s", lambda: call_tool("s", ADD, {"sku": "a"})), {})
    with pytest.raises(ContextError, match='An instruction or test of "a" cannot write "x"'):
        run(Agent("a", write), {})
    with pytest.raises(ContextError, match=r'before_agent hook of "a" .* Hooks\(..., writes='):
        run(Agent("a", "", tools=[Tool(write, writes={"x": int})], hooks=Hooks(before_agent=write)), {})


def test_changing_a_copy_and_not_setting_it_gets_a_notice():
    def forgetful(context: Context) -> int:
        context.keys["cart"].append("x")
        return len(context.keys["cart"])

    state, _, events = once(forgetful)
    [notice] = [event.text for event in events if isinstance(event, Notice)]
    assert (state["cart"], 'call context.set("cart", value)' in notice) == ([], True)


def test_a_context_cannot_write_after_its_call():
    kept = []

    def keep(context: Context) -> None:
        kept.append(context)

    once(keep)
    with pytest.raises(ContextError, match="after it had returned"):
        kept[0].set("cart", ["late"])


def test_a_tool_can_be_tested_with_a_context_of_one_s_own():
    context = Context(agent="seller", keys={"cart": ["a"]})
    assert (add("b", context), context.keys) == ("2 in the cart", {"cart": ["a", "b"]})


def tracing(*names):
    def hook(name):
        return lambda context, *_: context.set("trail", [*context.keys["trail"], name])

    return Hooks(**{name: hook(name) for name in names}, writes={"trail": list[str]})


def test_every_hook_writes_and_tool_hooks_put_calls_in_order():
    def look() -> None: ...

    model_call, tool_call = ["before_model", "after_model"], ["before_tool", "after_tool"]
    hooks, events = tracing("before_agent", "after_agent", *model_call, *tool_call), []
    graph = build(Agent("a", "Seen {trail}", tools=[look], hooks=hooks), initial={"trail": []})
    model = ScriptedModel({"a": [[call("look"), call("look")], "ok"]})
    trail = Session(graph, model=model).send("Hi", on_event=events.append).state["trail"]
    assert trail == ["before_agent", *model_call, *tool_call * 2, *model_call, "after_agent"]
    assert 'Seen ["before_agent"]' in model.requests[0].system
    assert [len(e.keys["trail"]) for e in events if isinstance(e, KeysWritten | ToolFinished)] == [
        3,
        5,
        7,
        10,
    ]


def test_a_failed_call_drops_the_write_before_it_but_after_tool_may_record_the_failure():
    def broken() -> None:
        raise OSError("down")

    agent = Agent("a", "", tools=[broken], hooks=tracing("before_tool", "after_tool"))
    state, _ = run(agent, {"a": [call("broken"), "ok"]}, initial={"trail": []})
    assert state["trail"] == ["after_tool"]


def test_the_graph_s_hooks_write_as_every_agent_also_inside_a_block_used_as_a_tool():
    root = Agent("a", "", tools=[Agent("helper", "", description="Helps.")])
    script = {"a": [[call("helper", request="x")] * 2, "ok"], "helper": ["1", "2"]}
    state, _ = run(root, script, hooks=tracing("before_agent"), initial={"trail": []})
    assert state["trail"] == ["before_agent"] * 3
    branches = Parallel("p", [Agent("a", ""), Agent("b", "")])
    assert 'writes "trail", and so does "a"' in problem(branches, hooks=tracing("before_agent"))


def test_a_toolset_s_tools_write_what_its_wrapper_declares():
    class Shop:
        def get_tools(self):
            return [add]

    state, _ = run(seller(Tool(Shop(), writes=CART)), {"seller": [adds("a", "b"), "ok"]}, **EMPTY)
    assert state["cart"] == ["a", "b"]


def test_a_branch_and_an_item_write_through_their_tools():
    def note(text: str, context: Context) -> None:
        context.set("note", text)

    body = Sequential(
        "body", [Agent("n", "", tools=[Tool(note, writes={"note": str})]), Step("say", lambda note="": note)]
    )
    root = Sequential(
        "s",
        [Parallel("p", [seller(), Agent("b", "")]), ForEach("each", body, over="cart", output_key="notes")],
    )
    script = {"seller": [adds("a", "b"), "ok"], "b": ["b"], "n": [call("note", text="A"), "ok", "ok"]}
    state, _ = run(root, script, **EMPTY)
    assert (state["cart"], state["notes"], "note" in state) == (["a", "b"], ["A", "ok"], False)


def test_a_block_reads_and_hands_up_only_the_keys_that_it_shares():
    def seen(context: Context) -> list[str]:
        return sorted(context.keys)

    block = Sequential("buy", [seller(output_key="said"), Step("seen", seen)], description="Buys.")
    boss = Agent("boss", "", tools=[Tool(block, reads=["cart"], writes=["cart"]), ADD])
    buy = call("buy", request="x")
    script = {"boss": [[buy, *adds("b"), buy], "ok"], "seller": [adds("a"), "1", adds("c"), "2"]}
    state, model = run(boss, script, initial={"cart": [], "secret": 1})
    assert (state["cart"], "said" in state) == (["a", "b", "c"], False)
    assert results(model.requests[-1])[0] == '["cart", "request", "said"]'


def test_a_block_hands_up_a_user_key_through_two_levels():
    inner = Agent("inner", "", description="Asks.", output_key="user:name")
    middle = Agent("middle", "", description="Passes.", tools=[Tool(inner, writes=["user:name"])])
    graph = build(Agent("top", "For {user:name?}.", tools=[Tool(middle, writes="user:name")]))
    script = {"top": [call("middle", request="x"), "ok", "ok"], "middle": [call("inner", request="x"), "ok"]}
    model = ScriptedModel({**script, "inner": ["Ann"]})
    for _ in range(2):
        Session(graph, user="u", model=model).send("Hi")
    assert "For Ann." in model.requests[-1].system


HELPER = Agent("helper", "Cart: {cart}", description="Helps.")
ITEMS = {"items": ["x"]}


def quiet(name="seller"):
    return Agent(name, "", tools=[ADD], description="Sells.")


@pytest.mark.parametrize(
    ("root", "options", "words"),
    [
        (seller(), {}, "on only some routes. Write {cart?}, or give the parameter a default, or give it a"),
        (Parallel("p", [seller(), seller(name="b")]), EMPTY, 'It writes "cart", and so does "seller"'),
        (ForEach("e", seller(), over="items"), {"initial": {"cart": [], **ITEMS}}, "ends with its item"),
        (ForEach("e", quiet(), over="items"), {"keep": ["cart"], "initial": ITEMS}, '"cart" is kept, but'),
        (seller(), {"initial": {"cart": 5}}, 'The initial value of "cart" must be list[str]'),
        (quiet(), {"initial": ["cart"]}, "initial is a list"),
        (quiet(), {"initial": {"messages": []}}, '"messages" is reserved'),
        (Agent("a", "", tools=[ADD], output_key="cart"), {}, "Give both the same type"),
        (Agent("a", "", tools=[Tool(add, writes=["cart"])]), {}, "Give each key with its type"),
        (Agent("a", "", tools=[Tool(add, writes={"cart": []})]), {}, "it is a list, not a type"),
        (Agent("a", "", tools=[Tool(add, reads=["cart"])]), {}, "has reads, which is for a block"),
        (Agent("a", "", tools=[HELPER]), EMPTY, 'Tool(block, reads=["cart"])'),
        (Agent("a", "", tools=[ADD, Tool(HELPER, reads=["cart"])]), {}, "its caller may not have set"),
        (Agent("a", "", tools=[Tool(quiet(), reads=["kart"])]), EMPTY, 'Did you mean "cart"?'),
        (Agent("a", "", tools=[Tool(quiet(), writes=["kart"])]), {}, "nothing in the block writes"),
        (Agent("a", "{cart}", tools=[Tool(quiet(), writes=["cart"])]), {}, "on only some routes"),
        (Sequential("s", [Agent("a", "{cart?}"), quiet()]), {}, "too early"),
    ],
)
def test_build_proves_the_flow_of_written_keys(root, options, words):
    assert words in problem(root, **options)


def test_a_key_may_come_from_an_earlier_round_or_a_specialist():
    build(Loop("l", [Agent("a", "{cart?}"), quiet()], max_iterations=2))
    root = Agent("desk", "Cart: {cart?}", sub_agents=[quiet()])
    script = {"desk": [transfer("seller"), "ok"], "seller": [adds("a"), transfer("desk")]}
    assert 'Cart: ["a"]' in run(root, script, **EMPTY)[1].requests[-1].system
    build(root)


def test_writes_that_would_come_to_nothing_get_a_warning():
    def blind() -> None: ...

    with pytest.warns(WiringWarning, match="no way to write"):
        build(Agent("a", "", tools=[Tool(blind, writes=CART)]))
    with pytest.warns(WiringWarning, match=r'add writes=\["cart"\]'):
        build(Agent("a", "", tools=[Tool(quiet(), reads=["cart"])]), **EMPTY)


def clearing(blocks, at):
    hooks = Hooks(**{at: lambda context, *_: context.set("note", None)}, writes={"note": str | None})
    return Sequential("clears", blocks, hooks=hooks)


NOTE, READER = Step("write", lambda: "Tea", output_key="note"), Step("read", lambda note: note)
CLEARS = clearing([Step("idle", lambda: None)], "before_agent")


@pytest.mark.parametrize(
    "blocks",
    [
        [NOTE, Parallel("both", [CLEARS, Step("other", lambda: None)]), READER],
        [NOTE, Loop("rounds", [READER, CLEARS], max_iterations=2)],
        [clearing([NOTE], "after_agent"), READER],
    ],
    ids=["in a branch", "in an earlier round", "after a workflow"],
)
def test_a_key_that_may_have_been_cleared_cannot_be_required(blocks):
    assert 'a tool or hook of "clears" may clear' in problem(Sequential("root", blocks))


def test_a_key_that_the_last_node_clears_is_gone_from_the_output():
    state, _ = run(Sequential("root", [NOTE, clearing([READER], "after_agent")]), {})
    assert state["messages"][-1].text == "Tea" and "note" not in state
