"""Questions in the console."""

import pytest

from graphtroupe import Session
from tests.cli.test_asking import FORM
from tests.console.test_page import field, say, text_of, thread_of, visit

pytestmark = pytest.mark.usefixtures("provider")


@pytest.fixture
def form(tmp_path):
    (path := tmp_path / "form.py").write_text(FORM)
    return str(path)


def test_the_same_words_answer_two_questions_and_then_start_a_turn(form):
    page = say(visit(form), "Tea")
    assert "many asks" in text_of(page) and field(page, "shop").disabled
    assert "2 of size 2." in text_of(say(say(page, "2"), "2"))
    assert "How many?" in text_of(page) and not page.checkbox
    say(page, "2")
    assert Session.conversations()[0].turns == 2


def test_the_checkbox_gives_the_turn_up(form):
    page = say(visit(form), "Tea")
    page.checkbox[0].check()
    say(page, "Coffee")
    assert Session.conversations()[0].turns == 2 and not page.checkbox[0].value


def test_a_stale_tab_does_not_answer_a_question_that_it_never_showed(form):
    page = say(visit(form), "Tea")
    say(visit(form, thread=thread_of(page)), "2")
    assert "was not sent" in text_of(say(page, "3"))
    assert "2 of size L." in text_of(say(page, "L"))
