"""A `Switch` in the console."""

from xml.etree import ElementTree

import pytest

from graphtroupe import Session
from graphtroupe.display.diagram import diagram
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.testing import ScriptedModel
from tests.cli.test_switch_views import DESK
from tests.test_display import assert_legible
from ui.console.outline import Outline
from ui.console.trace import trace


@pytest.mark.parametrize(
    ("value", "label", "words"),
    [
        ("browse", "buy, browse", "runs seller"),
        ("spam", "spam", "runs nothing"),
        ("<b>help", "default", "runs helper, by default"),
    ],
)
def test_the_trace_names_the_choice_and_the_diagram_marks_only_its_case(value, label, words):
    exec(DESK, names := {})
    graph, turn = names["graph"], Timeline()
    Session(graph, model=ScriptedModel({"helper": ["Hi."]})).send(value, on_event=turn.add)
    outline = Outline(graph, turn)
    shown = trace(outline, unfolded=True)
    assert f'"{value}" {words}' in shown.striptags() and "<b>help<" not in shown.replace("<b>helper<", "")
    taken = ElementTree.fromstring(diagram(graph, outline.marks())).iterfind(".//*[@class='terminal taken']")
    assert ["".join(each.itertext()) for each in taken] == ["message", label, "reply"]
    assert_legible(graph, ["triage", "route", "seller", "first", "second", "helper"])
