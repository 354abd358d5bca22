from graphtroupe import Session
from ui.targets import load_target

PROJECT = """
from graphtroupe import Step, build
graph = build(Step("shop", lambda: "Hello."), name={name!r})
"""


def test_only_the_conversations_of_one_project_are_carried_over(cli, write):
    for project in ("mine", "other"):
        write(f"{project}.py", PROJECT.format(name=None))
        assert cli("run", f"{project}.py", "Hi", "--thread", project).code == 0
    write("mine.py", PROJECT.format(name="tea-shop"))
    load_target("mine.py", reload=True)
    assert "graphtroupe adopt TARGET --thread mine" in cli("run", "mine.py", "Hi", "--thread", "mine").err

    assert 'Carried mine over from "shop" to "tea-shop"' in cli("adopt", "mine.py").err
    assert {row.thread: row.graph for row in Session.conversations()} == {"mine": "tea-shop", "other": "shop"}
    assert cli("run", "mine.py", "Hi", "--thread", "mine").code == 0
    assert "No conversation" in cli("adopt", "mine.py").err

    assert cli("adopt", "mine.py", "--thread", "other", "--thread", "typo").code == 2
    assert cli("adopt", "mine.py", "--thread", "other").code == 0
    assert {row.graph for row in Session.conversations()} == {"tea-shop"}


def test_each_new_project_has_a_name_of_its_own(cli):
    for parent in ("one", "two"):
        assert cli("new", f"{parent}/tea shop").code == 0
    names = {load_target(f"{parent}/tea shop/agent.py").graph.name for parent in ("one", "two")}
    assert [name.startswith("tea_shop-") for name in names] == [True, True]
