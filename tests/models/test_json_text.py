import json
import random

import pytest

from graphtroupe.models.json_text import json_candidates, strip_thoughts


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("<think>hm</think>\nYes.", "Yes."),
        ("<think>a</think><think>b</think>Yes.", "Yes."),
        ("First.\n<think>hm</think>Second.", "First.\nSecond."),
        ("The template opened this.\n</think>\n\nYes.", "Yes."),
        ("<think>cut off", ""),
        ('<think>an odd " quote and ``` fence</think>Yes.', "Yes."),
    ],
)
def test_thoughts_are_dropped(reply, kept):
    assert strip_thoughts(reply) == kept


@pytest.mark.parametrize(
    "reply",
    [
        " Plain. ",
        "Models write <think> and </think> around their thoughts.",
        "Close it with `</think>`.",
        '{"tag": "<think>a</think>"}',
        "```\n<think>a</think>\n```",
        "<think> tags hold thoughts.",
    ],
)
def test_tags_that_are_talked_about_stay(reply):
    assert strip_thoughts(reply) == reply


@pytest.mark.parametrize(
    ("reply", "values"),
    [
        ('\ufeff {"a": 1}\r\n', [{"a": 1}]),
        ('"a [1] b"', ["a [1] b"]),
        ("```json\nfalse\n```", [False]),
        ('As [1] says: ["a", "b"].', [["a", "b"], [1]]),
        ('Not {"long": "example"} but\n```json\n{"a": 1}\n```', [{"a": 1}, {"long": "example"}]),
        ('<think>{"a": 0}</think>{"a": 1}', [{"a": 1}]),
        ('Use {name} [see below: {"a": "} ```"}', [{"a": "} ```"}]),
        ('{"a": "two\nlines"}', [{"a": "two\nlines"}]),
        ('```json\n{"a": \n```\nAgain: {"a": 1}', [{"a": 1}]),
        ('{"a": [",]", 2,],\n}', [{"a": [",]", 2]}]),
        ("There are 3 of them.", []),
        ('{"steps": ["a"], "more": ', []),
        ("{'steps': [\"a\"]}", []),
        ('{"a": NaN} [1e999] ["\\ud800"]', []),
        pytest.param("[" * 5000 + "]" * 5000, [], id="deep"),
        pytest.param("[" + "9" * 5000 + "]", [], id="long number"),
    ],
)
def test_candidates_come_most_likely_first(reply, values):
    assert list(json_candidates(reply)) == values


def random_text(rng):
    pieces = [*"{}[]\"'\\\n:,北a ", "```", "<think>", "</think>"]
    return "".join(rng.choices(pieces, k=rng.randint(0, 6)))


def random_value(rng, depth=0):
    kind = rng.randrange(2 if depth == 0 else 4 if depth < 3 else 2) + (2 if depth >= 3 else 0)
    if kind == 0:
        return {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))}
    if kind == 1:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return random_text(rng) if kind == 2 else rng.choice([None, True, False, -7, 2.5e-9])


def test_any_value_survives_any_wrapping_and_no_part_of_a_cut_one_is_offered():
    rng = random.Random(3)
    for _ in range(2000):
        value = random_value(rng)
        source = json.dumps(value, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
        thought = rng.choice(["", '<think>Maybe {"a": [1]}?</think>', "Hm, [2].\n</think>\n"])
        before = rng.choice(["", "Here's the {result}:\n", "结果：", 'A 5" nail [sic].\n', 'A 5" nail: '])
        fence = rng.choice(["{}", "```json\n{}\n```", "```\r\n{}\r\n```", "`{}`", "```JSON {}```"])
        after = rng.choice(["", "\nThat's all }", " [end"])
        reply = thought + before + fence.format(source) + after
        assert list(json_candidates(reply)) == [value], reply
        cut = thought + before + source[: rng.randrange(len(source))]
        assert list(json_candidates(cut)) == [], cut


@pytest.mark.parametrize(
    "unit",
    ["[", '{"a":', "[1] ", "[1,] ", '"', '["\\', "```", '```"', "{ ", "['", "<think>", "</think>", "`"],
)
def test_no_character_is_decoded_twice(unit, monkeypatch):
    decoded, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda text, **more: decoded.append(len(text)) or loads(text, **more))
    reply = '{"first": 1} ' + unit * (50_000 // len(unit))
    list(json_candidates(reply))
    assert sum(decoded) <= len(reply)
