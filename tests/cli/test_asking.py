"""Questions on the command line."""

import pytest

FORM = """
from graphtroupe import Ask, Sequential, Step, build

def total(count: int, size: str) -> str:
    return f"{count} of size {size}."

many = Ask("many", "How many?", output_key="count", output_schema=int)
big = Ask("big", "Size?", output_key="size")
graph = build(Sequential("form", [many, big, Step("total", total)]), inputs={"shop": str | None})
"""
THREAD = ("--thread", "t")


@pytest.fixture(autouse=True)
def form(write):
    write("form.py", FORM)


def test_run_and_resume_answer_one_question_each(cli):
    first = cli("run", "form.py", "Tea", *THREAD)
    assert first.code == 3 and "How many?" in first.out and "--answer" in first.err
    refused = cli("resume", *THREAD, "--approve")
    assert refused.code == 2 and "--answer" in refused.err
    assert '"count"' in cli("run", "form.py", "lots", *THREAD, "--json").json["question"]
    assert cli("resume", *THREAD, "--answer", "2", "--json").json["question"] == "Size?"
    assert cli("run", "form.py", "L", *THREAD, "--json").json["reply"] == "2 of size L."
    for action in ("show", "export"):
        text = cli("history", action, "t").out
        places = [text.index(part) for part in ("How many?", "lots", "whole number", "Size?", "2 of size")]
        assert places == sorted(places)


def test_new_turn_gives_the_question_up(cli):
    cli("run", "form.py", "Tea", *THREAD)
    assert cli("run", "form.py", "3", *THREAD, "--new-turn", "--json").json["question"] == "How many?"
    assert cli("history", "--json").json["conversations"][0]["turns"] == 2


@pytest.mark.parametrize("way", ["piped", "typed"])
def test_in_a_chat_the_next_line_answers(cli, way):
    lines = "Tea\n1\n/new Coffee\n2\nS\n"
    done = cli("run", "form.py", "--input", "shop=a", **{way: lines.encode() if way == "piped" else lines})
    assert done.code == 0 and "2 of size S." in done.out and "Paused" not in done.err


def test_piped_lines_that_end_at_a_question_say_how_to_go_on(cli):
    left = cli("run", "form.py", piped=b"Tea\n1\n")
    assert left.code == 3 and left.err.count("--answer") == 1


def test_a_terminal_asks_at_once(cli):
    done = cli("run", "form.py", "Tea", typed="2\nM\n")
    assert done.code == 0 and "2 of size M." in done.out


def test_check_shows_who_asks(cli):
    checked = cli("check", "form.py").out
    assert "count (int)\n  written by many" in checked and "a question from many, big." in checked
    assert "at most 0 model calls" in checked
