"""The console's History."""

from graphtroupe import Session, Step, build
from tests.console.test_page import IMPORTS, drawn, text_of, visit
from tests.storage.pipeline import conversation, current_store


def test_it_is_paged_and_searched_and_an_old_conversation_opens(tmp_path):
    (tmp_path / "short.py").write_text(f'{IMPORTS}graph = build(Step("ok", lambda: "OK"))')
    oldest = Session(build(Step("ok", lambda: "OK")))
    oldest.send("The oldest"), oldest.send("About 北京")
    for number in range(120):
        current_store().save(
            conversation(f"t{number}", graph="ok" if number % 4 == 0 else "x", title=f"<{number}>")
        )
    page = visit(str(tmp_path / "short.py"), thread=oldest.thread)
    assert "About 北京" in text_of(page)

    def shown():
        page.session_state["history"] = True
        return {
            number for number in range(120) if f"<{number}>" in text_of(drawn(page) if not number else page)
        }

    assert shown() == set(range(40, 120, 4))
    next(each for each in page.button if each.label == "Older").click()
    assert shown() == set(range(0, 40, 4))
    search = next(each for each in page.text_input if each.label == "Search")
    search.set_value("<116>")
    assert shown() == {116}
