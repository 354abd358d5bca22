"""Small input that would take without end, and large input, are refused by name."""

import pytest

from graphtroupe import Agent, Session, build
from tests.support.providers import call


def anchors(first, each, count):
    lines = [f"&a0 {first}", *(f"&a{i + 1} {each.replace('@', f'*a{i}')}" for i in range(count))]
    return "- message: x\n  inputs:\n    i:\n" + "".join(f"      - {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "- message: a" + " " * 300_000 + "b\n  nosuch: 1", 'no field "nosuch"'),
        ("c.yaml", "- message: a\n  approve: " + "1" * 300_000 + "x", "true or false"),
        ("c.yaml", "- message: a\n  approve: " + "1" * 5000, "true or false"),
        ("c.yaml", "\r" * 200_000 + "- nosuch: 1", 'no field "nosuch"'),
        ("c.yaml", '- message: "\\UFFFFFFFF"', "escapes"),
        ("c.yaml", anchors("[x, x]", "[@, @, @, @]", 30), "1,000,000 values"),
        ("c.yaml", anchors("x" * 10_000, "[@, @, @, @]", 8), "50 MB of text"),
        ("c.yaml", anchors("[x]", "[@]", 500), "100 levels"),
        ("c.yaml", "[" * 100_000, "100 levels"),
        ("c.yaml", "&a [*a]", "holds itself"),
        ("c.json", "[" * 500 + "]" * 500, "100 levels"),
        ("c.json", "[" + "0," * 1_000_001 + "0]", "1,000,000 values"),
        ("c.json", "[" + "1" * 5000 + "]", "digits"),
        (".env", "A=xx\n" + "A=${A}${A}\n" * 60, "over 1 MB at A"),
        (".env", "A=" + "${" * 100_000, "A in .env has more than 100"),
        (".env", "\nA=a" + " " * 500_000 + "b", "Line 2 of .env has more than 200 spaces"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_file_past_a_limit(name, text, message, cli, write):
    write("c.yaml", "- message: Hi")
    write(name, text)
    done = cli("eval", "science_teacher", "c.yaml" if name == ".env" else name)
    assert (done.code, message in done.err) == (2, True), done.err[:300]


@pytest.mark.parametrize(
    ("words", "piped", "message"),
    [
        (["-"], (b"x" * 2**20 + b"\n") * 21, "over 20 MB"),
        ([], b"x" * 21 * 2**20, "over 20 MB"),
        (["Hi", "--input", "topic=" + "[" * 5000], b"", '--input "topic" is nested too deeply'),
        (["Hi", "--replay", "large.json"], b"", "large.json is over 500 MB"),
        (["Hi", "--replay", "deep.json"], b"", "deep.json is nested too deeply"),
    ],
    ids=["one message", "one line", "input", "large recording", "deep recording"],
)
def test_a_value_past_a_limit(words, piped, message, cli, write, server):
    write("deep.json", "[" * 500 + "]" * 500)
    with write("large.json", "").open("wb") as sparse:
        sparse.truncate(501 * 2**20 if "large.json" in words else 0)
    done = cli("run", "science_teacher", *words, piped=piped)
    assert (done.code, message in done.err) == (2, True), done.err[:300]


def test_a_call_with_deeply_nested_arguments_is_not_run(server):
    ran, deep = [], []
    for _ in range(300):
        deep = [deep]

    def keep(value: list) -> None:
        """Keep it."""
        ran.append(value)

    server.script({"a": [call("keep", value=deep), "Sorry."]})
    assert Session(build(Agent("a", "Help.", tools=[keep]))).send("Go").reply == "Sorry."
    assert ran == []
