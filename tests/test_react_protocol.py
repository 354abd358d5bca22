import json
import random

import pytest

from graphs.react_protocol import Action, Answer, Malformed, parse


@pytest.mark.parametrize(
    ("reply", "given"),
    [
        ("Thought: I need it.\nAction: get_weather\nAction Input: Beijing", "Beijing"),
        ("**Action:** `get_weather`\r\n**Action Input**: “北京”", "北京"),
        ("思考：查天气。行动：get_weather\n行动输入：北京", "北京"),
        ("1. action: [get_weather]\n2. action_input: **`'Paris'`**", "Paris"),
        ("Action 1: get_weather.\nAction Input 1:\nline one\n\nline two", "line one\n\nline two"),
        ("Thought: Easy. Action: get_weather Action Input: Paris Observation: warm", "Paris"),
        (
            'Action: get_weather\nAction Input: {"city": "The Observation: deck"}',
            {"city": "The Observation: deck"},
        ),
        ('Action: get_weather\nAction Input:\n```json\n{"city": "Oslo"}\n```\nIt is cold.', {"city": "Oslo"}),
        ('Action: get_weather\nAction Input: "Paris" or "Rome"', '"Paris" or "Rome"'),
        ("Action: get_weather\nAction Input: Xi'an", "Xi'an"),
        ("Action: get_weather\nAction Input: {broken", "{broken"),
        ('Action: `get_weather(city="Oslo")`', {"city": "Oslo"}),
        ("Action: get_weather[Oslo]", "Oslo"),
        ("Action: get_weather", ""),
        ("```text\nAction: get_weather\nAction Input: Oslo\n```", "Oslo"),
        ('"Thought: Look.\nAction: get_weather\nAction Input: Oslo"', "Oslo"),
        ("<think>\nFinal Answer: no\n</think>\nAction: get_weather\nAction Input: Oslo", "Oslo"),
        ("Thought: Before the Final Answer: look.\nAction: get_weather\nAction Input: Oslo", "Oslo"),
    ],
)
def test_actions(reply, given):
    action = parse(reply)
    assert (action.tool, action.input) == ("get_weather", given)


@pytest.mark.parametrize(
    "invention", ["\nObservation: Sunny.\nFinal Answer: Yes.", "\n\n**Final Answer:** Yes.", "\nIt is sunny."]
)
def test_what_follows_the_input_is_dropped(invention):
    kept = 'Thought: Look.\nAction: get_weather\nAction Input: "Beijing"'
    assert parse(kept + invention) == Action("get_weather", "Beijing", kept)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Thought: Done.\nFinal Answer: Yes.\n\n- hat\n- cream\n", "Yes.\n\n- hat\n- cream"),
        ("**Final Answer：**需要。", "需要。"),
        ("Final Answer: **Yes**", "**Yes**"),
        ('"Final Answer: It is "mild"."', 'It is "mild".'),
        ("“最终答案：需要。”", "需要。"),
        ("`Final Answer:` Use `sum`", "Use `sum`"),
        ("Final Answer: UV is high.\nAction: wear a hat", "UV is high.\nAction: wear a hat"),
        ("Thought: My next action: none. Final Answer: 4", "4"),
        ("Thought: Now the Final Answer:\nFinal Answer: 4", "4"),
        ("Action: None\nAction Input: N/A\nFinal Answer: Hello", "Hello"),
        ("Action:\nFinal Answer: Hello", "Hello"),
        ("Action: Final Answer\nAction Input: Hello", "Hello"),
        ("Action: Final Answer: Hello", "Hello"),
        ("Final Answer:\n```python\nx = 1\n```", "```python\nx = 1\n```"),
    ],
)
def test_answers(reply, answer):
    assert parse(reply) == Answer(answer)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("", "neither"),
        ('"', "neither"),
        ('"Final Answer:" comes after "Thought:"', "neither"),
        ("It is sunny. Transaction: none", "neither"),
        ("Thought: Hm.\nAction Input: Oslo", "neither"),
        ("Action:\nAction Input: Oslo", "names no tool"),
        ("Action: look up the weather", "only the name"),
        ("Final Answer: ", "Nothing follows"),
    ],
)
def test_malformed_replies_say_what_is_wrong(reply, problem):
    assert problem in parse(reply).problem


def test_any_styling_gives_the_same_action_or_answer():
    rng = random.Random(10)

    def label(name):
        style = rng.choice(["{}{} ", "**{}{}** ", "**{}**{} ", "### {}{} ", "- {}{}", "  __{}{}__\n"])
        return style.format(rng.choice([name, name.upper(), name.lower()]), rng.choice(":："))

    def words():
        return " ".join(
            rng.choices(["北京", "UV", "action", "5:30", "a-b", "(x)", "São"], k=rng.randint(1, 5))
        )

    for _ in range(1000):
        thought = rng.choice(["", f"{label('Thought')}{words()}\n"])
        value = "\n".join(words() for _ in range(rng.randint(1, 3)))
        assert parse(thought + label("Final Answer") + value) == Answer(value)

        written = rng.choice(["{}", '"{}"', "'{}'", "`{}`", "“{}”", "```\n{}\n```"]).format(value)
        if rng.random() < 0.2:
            value = {"city": f"{value}\nObservation: text"}
            written = json.dumps(value, indent=rng.choice([None, 2]))
        tool = rng.choice(["{}", "`{}`", '"{}"', "**{}**"]).format("get_weather")
        kept = f"{thought}{label('Action')}{tool}\n{label('Action Input')}{written}"
        invented = rng.sample(["Observation", "Thought", "Action", "Final Answer"], rng.randint(0, 3))
        reply = kept + "".join(f"\n{label(name)}invented" for name in invented)
        reply = reply.replace("\n", rng.choice(["\n", "\r\n"]))
        assert parse(reply) == Action("get_weather", value, kept.strip()), reply


def test_noise_never_raises_and_a_kept_action_reads_the_same():
    rng = random.Random(11)
    pieces = [
        "\nAction:",
        "\nAction Input:",
        " Observation:",
        "\nFinal Answer:",
        "\nAction: tool",
        "tool",
        "None",
        "```",
    ]
    pieces += [*"\n \"'`*{}[]()：", '{"a": 1}']
    actions = 0
    for _ in range(5000):
        reply = "".join(rng.choices(pieces, k=rng.randint(0, 12)))
        result = parse(reply)
        assert isinstance(result, Action | Answer | Malformed)
        if isinstance(result, Action):
            actions += 1
            assert result.text in reply
            assert parse(result.text) == result, reply
    assert actions > 50


@pytest.mark.parametrize("unit", ["Action: None\n", " ", "*", '{"a":', '"\\', "`", "\n", "<think>", "a("])
def test_long_runs_are_decoded_a_fixed_number_of_times(unit, monkeypatch):
    decodes, decode = [], json.JSONDecoder.raw_decode
    monkeypatch.setattr(json.JSONDecoder, "raw_decode", lambda *args: decodes.append(1) or decode(*args))
    run = unit * (60_000 // len(unit))
    assert not isinstance(parse(run), Action)
    assert parse(f"Action: tool\nAction Input: {run}").tool == "tool"
    assert len(decodes) <= 4


def test_an_invented_response_is_not_part_of_the_input():
    action = parse("Action: get_weather\nAction Input: Beijing\nResponse: Yes, it is sunny.")
    assert (action.input, action.text) == ("Beijing", "Action: get_weather\nAction Input: Beijing")
