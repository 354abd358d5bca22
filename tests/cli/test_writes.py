"""What tools and hooks write is shown in the command line, the console's views and eval cases."""

import runpy

from graphtroupe import Session
from graphtroupe.display.diagram import diagram
from graphtroupe.sessions.timeline import fold
from graphtroupe.wiring import wiring_of
from tests.support.providers import call
from ui.console.keys import keys
from ui.console.outline import Outline
from ui.console.trace import trace

SHOP = """
from graphtroupe import Agent, Context, Hooks, Sequential, Tool, build

def add(sku: str, context: Context) -> str:
    context.set("cart", [*context.keys["cart"], sku])
    return "Added."

greet = Hooks(before_agent=lambda context: context.set("tier", "<gold>"), writes={"tier": str})
seller = Agent("seller", "Cart: {cart}", tools=[Tool(add, writes={"cart": list[str]})])
graph = build(Sequential("shop", [seller], hooks=greet), initial={"cart": []})
"""
SCRIPT = {"seller": [call("add", sku="tea"), "Done."]}


def test_check_names_each_writer(cli, write):
    write("shop.py", SHOP)
    out = cli("check", "shop.py").out
    assert "cart (list[str])\n  written by its initial value, seller's tool add\n  read by seller\n" in out
    assert "tier (str)\n  written by shop's hooks\n" in out


def test_a_run_prints_each_write(cli, write, server):
    write("shop.py", SHOP)
    server.script(SCRIPT)
    done = cli("run", "shop.py", "Tea", typed="")
    assert 'tier = "<gold>"' in done.out and 'cart = ["tea"]' in done.out


def test_an_eval_case_expects_a_written_key(cli, write, server):
    write("shop.py", SHOP)
    write("cases.yaml", "- message: Tea\n  route: [seller]\n  keys: {cart: [tea], tier: <gold>}\n")
    server.script(SCRIPT)
    done = cli("eval", "shop.py", "cases.yaml")
    assert done.code == 0, done


def test_the_console_s_views_and_the_export_show_them(write, server):
    write("shop.py", SHOP)
    graph = runpy.run_path("shop.py")["graph"]
    server.script(SCRIPT)
    session = Session(graph)
    session.send("Tea")
    outline = Outline(graph, turn := fold(session.events()))
    assert [each.keys for each in turn.activations.values() if each.keys] == [
        {"tier": "<gold>"},
        {"cart": ["tea"]},
    ]
    page, picture = trace(outline, unfolded=True), diagram(graph, outline.marks())
    assert all(words in page for words in ("shop.before", "→ tier", "Set cart", "&lt;gold&gt;"))
    assert all(words in picture for words in ("shop.before", "→ tier", "→ cart"))
    assert "of seller</dd>" in keys(wiring_of(graph), turn, session.result().state, [], None)
    assert '**seller** set `cart` to `["tea"]`' in session.export("markdown")
