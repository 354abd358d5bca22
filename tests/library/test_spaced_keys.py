"""Spaces inside a template's braces."""

import pytest

from graphtroupe import Agent, Sequential, Session, Step, build
from graphtroupe.errors import WiringWarning
from graphtroupe.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("error::graphtroupe.errors.WiringWarning")


def rendered(text, **options):
    team = Sequential(
        "team", [Step("pick", lambda: {"name": "tea"}, output_key="item"), Agent("clerk", text)]
    )
    model = ScriptedModel({"clerk": ["Yes."]})
    Session(build(team, inputs={"note": str | None}, **options), model=model).send("Go.")
    return model.requests[0].system.partition("\n")[2]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("<{ item.name? }|{item.name? }|{\titem.name?}>", "<tea|tea|tea>"),
        ("<{ note? }{ user:name? }>", "<>"),
        ('{"a": { item.name? }}', '{"a": tea}'),
        ("{{ item? }} ${ item? } {{ item }} { other } { item ? }", None),
    ],
)
def test_an_optional_key_is_filled_whatever_the_spaces(text, wanted):
    assert rendered(text) == (wanted or text)


def test_a_key_in_spaces_stays_literal_with_a_warning():
    with pytest.warns(
        WiringWarning, match=r"clerk: Its instruction has \{ item \}.*Write \{item\}"
    ) as caught:
        assert rendered("const { item } = order") == "const { item } = order"
    assert [each.filename for each in caught] == [__file__]
    with pytest.warns(WiringWarning, match="The global instruction has { note }"):
        rendered("", instruction="{ note }")


def test_an_optional_key_in_spaces_that_nobody_writes_still_builds():
    with pytest.warns(WiringWarning, match='"itme", which nobody writes.*Did you mean "item"'):
        assert rendered("<{ itme? }>") == "<>"
