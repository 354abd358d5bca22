"""Templates, instruction functions and the global instruction."""

import datetime

import pytest
from pydantic import BaseModel

from graphtroupe import Agent, Context, Sequential, Step, build
from graphtroupe.errors import StepError
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import problem, run, shown


class Verdict(BaseModel):
    ok: bool
    reason: str


def rendered(instruction, **inputs):
    types = {name: type(value) for name, value in inputs.items()} | {"unset": str | None}
    model = ScriptedModel({"a": ["Fine."]})
    build(Agent("a", instruction), inputs=types).invoke(
        {"messages": "Hi", **inputs}, context={"model": model}
    )
    return model.requests[0].system.removeprefix('You are the agent "a".\n')


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("<{key}>", "<v>"),
        ("<{key?}{unset?}>", "<v>"),
        ("{{key}} {{nobody}} {{key.x?}}", "{key} {nobody} {key.x?}"),
        (
            '{"a": {"b": 1}} {"a":{"b":1}} {} {0} { key } {a:1}',
            '{"a": {"b": 1}} {"a":{"b":1}} {} {0} { key } {a:1}',
        ),
        ('{"name":"{key}"}', '{"name":"v"}'),
        ('{"name":{key}}', '{"name":v}'),
        ("${HOME} ${key} ${{ x }} ${{key}}", "${HOME} ${key} ${{ x }} ${{key}}"),
    ],
)
def test_template_syntax(template, text):
    assert rendered(template, key="v") == text


def test_inserted_text_is_not_scanned_again():
    assert rendered("{a} {b}", a="{b} {{b}} \\1", b="x") == "{b} {{b}} \\1 x"


def test_structured_values_are_inserted_as_json():
    verdict = Verdict(ok=True, reason="très bien")
    text = rendered("{verdict} {verdict.reason} {verdict.ok}", verdict=verdict)
    assert text == '{"ok": true, "reason": "très bien"} très bien true'


def test_today_is_the_date_of_the_run():
    before = datetime.date.today().isoformat()
    assert rendered("{today}") in (before, datetime.date.today().isoformat())


def test_a_function_gets_keys_by_name_and_in_the_types_it_asks_for():
    def instruction(translated_poem: str, verdict: Verdict, context: Context, unset: str = "none"):
        return f"{translated_poem} {verdict.reason} {unset} {context.message} {{literal}}"

    inputs = {"translated-poem": "pluie", "verdict": Verdict(ok=True, reason="good")}
    assert rendered(instruction, **inputs) == "pluie good none Hi {literal}"


def test_a_function_may_be_async():
    async def instruction(key):
        return key.upper()

    assert rendered(instruction, key="v") == "V"


def test_a_function_is_checked_like_a_template():
    assert '"peom", which nobody writes' in problem(Agent("a", lambda peom: peom))


@pytest.mark.parametrize(
    ("instruction", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: 3, "return text")]
)
def test_a_failing_function_is_named(instruction, cause):
    with pytest.raises(StepError, match=f'instruction of "a".*{cause}'):
        rendered(instruction)


def test_an_answer_that_a_function_only_measures_is_still_shown():
    poet = Agent("poet", "Write.", output_key="poem")
    critic = Agent("critic", lambda poem: f"It has {len(poem)} letters.")
    _, model = run(Sequential("s", [poet, critic]), {"poet": ["Rain."], "critic": ["Short."]})
    assert shown(model.requests[1])[-1] == ("human", "[poet said]\nRain.")


def test_the_global_instruction_reaches_every_agent():
    helper = Agent("helper", "Help.", description="Helps.")
    root = Sequential(
        "s", [Step("pick", lambda: "French", output_key="language"), Agent("a", "Go.", tools=[helper])]
    )
    script = {"a": [call("helper", request="x"), "Done."], "helper": ["Voilà."]}
    _, model = run(root, script, instruction=lambda language: f"Speak {language}.")
    assert [request.system.splitlines()[1] for request in model.requests] == ["Speak French."] * 3


def test_a_field_that_is_missing_at_run_time_is_named_with_one_fix():
    with pytest.raises(StepError) as caught:
        rendered("{order.size}", order={"colour": "red"})
    assert str(caught.value) == (
        'The instruction of "a" failed: {order.size} has no value. If it may be missing, write {order.size?}.'
    )
