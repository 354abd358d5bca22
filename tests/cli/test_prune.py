"""`graphtroupe prune`, and the pages and searches of `graphtroupe history`."""

from graphtroupe import Sequential, Session, Step, build
from tests.storage.pipeline import conversation, current_store

TEAM = """from graphtroupe import *
graph = build(Sequential("team", [Step("a", lambda: "A", output_key="a"), Step("b", lambda: "B")]))"""


def test_history_is_paged_and_searched(cli):
    for number in range(60):
        said = [{"event": "TurnStarted", "message": f"order {number}%"}]
        current_store().save(conversation(f"t{number:02}", updated=number), said)
    first, second = cli("history"), cli("history", "--offset", "50")
    assert (len(first.out.splitlines()), len(second.out.splitlines())) == (51, 11)
    assert "--offset 50" in first.err and not second.err
    assert len(cli("history", "--json").json["conversations"]) == 60
    assert len(cli("history", "--json", "--limit", "3").json["conversations"]) == 3
    assert [row["thread"] for row in cli("history", "--search", "7%", "--json").json["conversations"]] == [
        "t07"
    ]
    assert "No conversation matches" in cli("history", "--graph", "other").err
    for words in (["--limit", "0"], ["--offset", "-1"], ["show", "t01", "--search", "x"]):
        assert cli("history", *words).code == 2


def test_history_gives_the_name_of_a_graph_that_was_asked_for_as_the_table_shows_it(cli, write):
    cli("run", str(write("shop.py", TEAM)), "Go")
    assert "shop.py" in cli("history", "--graph", "team").out
    assert "For shop.py, give: team." in cli("history", "--graph", "shop.py").err
    assert cli("history", "--graph", "other").err == "No conversation matches.\n"


def test_compacting_says_what_is_given_up_and_fork_offers_only_what_is_left(cli, write):
    cli("run", str(write("team.py", TEAM)), "Go", "--thread", "t")
    planned = cli("prune", "compact", "--all", "--dry-run").out
    assert "Would compact 1 turn in 1 conversation" in planned and "fork points" in planned
    assert len(cli("fork", "--thread", "t", "--steps", "--json").json["steps"]) == 3
    assert cli("prune", "compact", "--graph", "team", "--json").json["checkpoints"] == 4
    assert [step["name"] for step in cli("fork", "--thread", "t", "--steps", "--json").json["steps"]] == ["b"]
    refused = cli("fork", "--thread", "t", "--set", "a=x")
    assert refused.code == 2 and "compacted" in refused.err


def test_deleting_needs_a_sound_selector_and_reports_what_it_left(cli, monkeypatch):
    for thread in ("idle", "running"):
        Session(build(Sequential("team", [Step("a", lambda: "A")])), thread, user="bob").send("Go")
    for words in (
        [],
        ["delete"],
        ["--user", "bob"],
        ["delete", "--older-than", "30"],
        ["delete", "--graph", "tem"],
    ):
        assert cli("prune", *words).code == 2
    with monkeypatch.context() as patch:
        patch.setenv("GRAPHTROUPE_SERVER_URL", "http://127.0.0.1:1")
        assert "server's conversations cannot be pruned" in cli("prune", "delete", "--user", "bob").err
    assert "Would delete 2 conversations" in cli("prune", "delete", "--user", "bob", "--dry-run").out
    with current_store().lock("running"):
        done = cli("prune", "delete", "--user", "bob")
    assert done.code == 1 and "Deleted 1 conversation" in done.out and "Left running" in done.err
    assert [row.thread for row in Session.conversations()] == ["running"]
