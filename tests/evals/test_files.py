from pathlib import Path

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe.errors import UsageError
from graphtroupe.evals.loading import check_names, load_cases

CLEAN = """cases:
  - name: café
    message: 伦敦?
    tools:
      - get_weather: {city: London}
  - turns:
      - Hello
      - message: Bye
        route: clerk
"""
OURS = Path(__file__).parents[2] / "evals"


def outline(cases):
    return [
        (case.name, [(t.message, t.route, [call.name for call in t.tools or ()]) for t in case.turns])
        for case in cases
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace("  ", "\u00a0\u00a0"),
        CLEAN.replace("message: ", "Message:\t"),
        CLEAN.replace("Bye", "“Bye”"),
        CLEAN.replace("cases:\n", ""),
        f"```yaml\n{CLEAN}```\n",
        CLEAN.replace("cases:\n", "---\n").replace("  - turns", "---\n  - turns") + "---\n",
        CLEAN.replace("route: clerk", "<<: {route: clerk}  # Shared."),
    ],
)
def test_files_as_people_save_them(load, saved):
    assert outline(load(saved)) == [
        ("café", [("伦敦?", None, ["get_weather"])]),
        ("Hello", [("Hello", None, []), ("Bye", "clerk", [])]),
    ]


@pytest.mark.parametrize("message", ["no", "007", "12:30", "1.50", "2026-01-02", "null", "0x1F"])
def test_a_message_keeps_its_spelling(load, message):
    assert load(f"- message: {message}")[0].turns[0].message == message


def test_our_format_may_be_json_and_equal_names_are_kept_apart(load):
    cases = load('[\n\t{"message": "Hi \\ud83d\\ude00"},\n\t{"message": "Hi 😀"}\n]', "cases.json")
    assert [case.name for case in cases] == ["Hi 😀", "Hi 😀 (2)"]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("  repli: x", 'no field "repli". Did you mean "reply"?'),
        ("  reply: {contain: x}", 'Did you mean "contains"?'),
        ("  message: Again", "given twice"),
        ("  reply: order #12", "Put the text in quotes"),
        ("  reply: [伦敦 😀 é, order #12\n   ]", "Put the text in quotes"),
        ("  reply: ! this", "must be in quotes"),
        ("  reply: Note: this", "must be in quotes"),
        ("  reply: !important", "must be in quotes"),
        ("\treply: x", "tab"),
        ('  reply: "open\n  route: a', "not valid YAML"),
        ('  reply: {matches: "\\d"}', "single quotes"),
        ("  reply: {matches: '('}", "not a regular expression"),
        ("  reply:", "is empty"),
        ("  reply: []", "checks nothing"),
        ("  tools:", "write []"),
        ("  tools: [a: b]", "a call is a name"),
        ("  keys: {poem: }", "write null"),
        ("  approve: maybe", "true or false"),
        ("  attach: gone.png", "no such file"),
        ("  reply：x\n  route: a", "ordinary colon"),
        ("  reply: \x07", "U+0007"),
        ("- reply: x", 'no "message"'),
        ("  reply: café".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, second, words):
    with pytest.raises(UsageError, match=r"cases\.yaml, line 2: ") as raised:
        load(b"- message: Hi\n" + (second if isinstance(second, bytes) else second.encode()))
    assert words in str(raised.value)


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "cases: []"])
def test_a_file_with_no_cases_is_refused(load, text):
    with pytest.raises(UsageError, match="has no cases"):
        load(text)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("keys: {peom: null}", 'no key "peom". Did you mean "poem"'),
        ("route: [poet_agent]", 'no agent "poet_agent"'),
        ("tools: [search]", 'no tool "search"'),
        ("inputs: {topic: x}", 'no input "topic"'),
    ],
)
def test_a_name_that_the_graph_lacks_is_refused_before_any_call(load, line, words):
    with pytest.raises(UsageError, match=f"line 1: the graph has {words}"):
        check_names(load(f"- message: Hi\n  {line}"), SCENARIOS["poet_and_translator"].load())


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scenario_has_cases_that_fit_it_and_are_in_no_prompt(name):
    root = OURS.parent
    sources = [
        *root.glob("graphs/*.py"),
        *root.glob("tools/*.py"),
        *root.glob("graphtroupe/models/local/*.py"),
    ]
    code = "\n".join(path.read_text(encoding="utf-8") for path in sources).casefold()
    cases = [case for path in OURS.glob(f"{name}.*yaml") for case in load_cases(path)]
    check_names(cases, SCENARIOS[name].load())
    assert len(cases) >= 2
    assert [t.message for case in cases for t in case.turns if t.message.casefold() in code] == []
