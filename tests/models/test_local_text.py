"""How the embedded model's prompts are laid out and its rambling is cut. No model is needed."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from graphtroupe.models.local.generation import finished_part, tightened, without_loop
from graphtroupe.models.local.messages import native_chat, plain_chat, situation
from graphtroupe.models.request import ModelRequest

LINE = "The tide comes in and the tide goes out again.\n"


def test_a_loop_is_cut_to_its_first_round():
    assert without_loop("A poem.\n\n" + LINE * 8) == "A poem.\n\n" + LINE
    numbered = "Ideas:\n" + "".join(f"{number}. {LINE}" for number in range(1, 9))
    assert without_loop(numbered) == f"Ideas:\n1. {LINE}"
    assert without_loop("{" + " " * 300).strip() == "{"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Title\n" + "=" * 120,
        LINE * 3,
        ", ".join(map(str, range(100, 400))),
        "".join(f"assert the_square_of_number({n}) == {n * n}\n" for n in range(10, 31)),
    ],
)
def test_rules_refrains_and_data_are_not_loops(text):
    assert without_loop(text) is None


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("One. Two costs 3.5 and", "One."),
        ("Steps:\n1. Mix\n2. Ba", "Steps:\n1. Mix"),
        ("第一句。第二", "第一句。"),
        ("no end in sight", ""),
        ("Here it is.\n```python\ndef f():\n    ret", ""),
        ("```\nx = 1\n```\nTry it:\n```\npri", "```\nx = 1\n```"),
        ("```\nx = 1\n```", "```\nx = 1\n```"),
    ],
)
def test_only_finished_text_is_kept(text, kept):
    assert finished_part(text) == kept


def test_tightening_never_loosens_or_contradicts_a_schema():
    properties = {"type": {"type": "string", "maxLength": 3}, "items": {"type": "array", "minItems": 9}}
    assert tightened({"properties": properties})["properties"] == {
        "type": {"type": "string", "maxLength": 3},
        "items": {"type": "array", "minItems": 9, "maxItems": 9},
    }
    assert "maxItems" not in properties["items"]


def conversation(result):
    return [
        SystemMessage('You are the agent "a". Give prices.'),
        HumanMessage("Acme?"),
        HumanMessage("[b said]\nIt is a firm."),
        HumanMessage("[b handed the conversation to you]"),
        HumanMessage("Go on."),
        AIMessage("", tool_calls=[{"id": "1", "name": "price", "args": {"name": "Acme"}}]),
        ToolMessage(result, tool_call_id="1"),
    ]


@pytest.mark.parametrize(
    ("result", "failed"), [("12", False), ('{"error": null}', False), ('{"error": "x"}', True)]
)
def test_decisions_rest_on_the_users_own_words(result, failed):
    now = situation(ModelRequest(conversation(result)))
    assert (now.job, now.message, now.called, now.failed) == ("Give prices.", "Acme?", ["price"], failed)


def test_with_no_message_the_instruction_is_the_request():
    assert (
        situation(ModelRequest([SystemMessage("Read a.png."), HumanMessage("Go on.")])).message
        == "Read a.png."
    )


def test_results_are_user_text_unless_the_template_knows_tools():
    _, user = plain_chat(ModelRequest(conversation("12 USD")))
    assert 'Result of price {"name": "Acme"}:\n12 USD' in user["content"]
    assert "failed: down" in plain_chat(ModelRequest(conversation('{"error": "down"}')))[1]["content"]
    assert [part["role"] for part in native_chat(ModelRequest(conversation("12")))] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
