"""Pages of conversations, and searching what was said in them."""

import pytest

from graphtroupe import Ask, Sequential, Session, Step, build
from graphtroupe.errors import UsageError
from graphtroupe.settings import load_settings
from tests.release.test_stored import opened, released  # noqa: F401
from tests.storage.pipeline import conversation, current_store
from tests.storage.processes import Child

echo = build(Step("echo", lambda: "Noted."))

SAID = {
    "percent": "A discount of 50% for O'Brien",
    "plain": "A discount of 50 for obrien, axb",
    "snake": 'Call a_b with "quotes" and C:\\temp',
    "chinese": "我想去北京看看",
    "reversed": "京北 is elsewhere",
    "french": "L’ÉCOLE Straße 🙂",
    "odd": "nul\0byte AND (NEAR x*) " + "y" * 5000,
}
FOUND = {
    "DISCOUNT": {"percent", "plain"},
    "obrien disc": {"plain"},
    "50%": {"percent"},
    "%": {"percent"},
    "o'brien": {"percent"},
    "a_b": {"snake"},
    "_": {"snake"},
    '"quotes"': {"snake"},
    '"': {"snake"},
    "c:\\temp": {"snake"},
    "北京": {"chinese"},
    "京": {"chinese", "reversed"},
    "l'école STRASSE": {"french"},
    "e\u0301cole": {"french"},
    "🙂": {"french"},
    "(near x*) AND": {"odd"},
    "nul\0byte": {"odd"},
    "y" * 300: {"odd"},
    "discount OR quotes": set(),
    "'; DROP TABLE words; -- \ud83d ? %s": set(),
    "reversed": {"reversed"},  # A thread's id.
    "noted": set(SAID),
    " ": set(SAID),
}


def threads(*user, **which):
    return [row.thread for row in Session.conversations(*user, **which)]


def test_a_search_takes_every_character_as_text(store_backend):
    for thread, text in SAID.items():
        Session(echo, thread).send("Hello")
        Session(echo, thread).send(text)
    for limit in (None, 10):
        assert {search: set(threads(search=search, limit=limit)) for search in FOUND} == FOUND


def test_a_search_follows_later_turns_answers_forks_and_deletions(store_backend):
    graph = build(Sequential("desk", [Ask("which", "Which colour?"), Step("say", lambda: "Teal it is.")]))
    session = Session(graph, "t")
    session.send("Paint")
    assert (threads(search="colour"), threads(search="teal")) == (["t"], [])
    session.send("Something greenish")
    session.send("Varnish too")
    session.fork({}, at=session.steps(1)[-1].id, thread="copy")
    assert (threads(search="greenish teal"), threads(search="paint varnish")) == (["copy", "t"], ["t"])
    session.delete()
    Session(echo, "t").send("Anew")
    assert (threads(search="varnish"), threads(search="anew")) == ([], ["t"])


def test_pages_join_up_with_and_without_a_search(store_backend):
    store = current_store()
    for n in range(100):
        row = conversation(f"t{n:02}", updated=n // 2, user=f"u{n % 2}", graph='g"%'[: 1 + n % 3])
        store.save(row, [{"event": "TurnStarted", "message": "common " + "rare" * (n % 10 == 0)}])
    for which, wanted in [
        ({}, range(100)),
        ({"search": "common"}, range(100)),
        ({"search": "rare"}, range(0, 100, 10)),
        ({"user": "u1", "graph": 'g"%'}, range(5, 100, 6)),
        ({"graph": "g", "search": "rare common"}, range(0, 100, 30)),
    ]:
        paged = [thread for offset in range(0, 110, 7) for thread in threads(**which, limit=7, offset=offset)]
        assert paged == threads(**which) == [f"t{n:02}" for n in reversed(wanted)]


@pytest.mark.parametrize(
    "which", [{"limit": -1}, {"limit": "5"}, {"offset": 10**30}, {"search": ["a"]}, {"search": "a" * 501}]
)
def test_a_wrong_page_or_search_is_refused(which):
    with pytest.raises(UsageError, match=next(iter(which))):
        Session.conversations(**which)


def test_a_deleted_conversations_words_leave_the_file():
    Session(echo, "kept").send("Hello")
    Session(echo, "t").send("zanzibarsecret")
    assert threads(search="zanzibar") == ["t"]
    Session(echo, "t").delete()
    assert not any(b"zibarsecret" in path.read_bytes() for path in load_settings().home.iterdir())


def test_two_processes_migrate_the_releases_store_at_once(released):  # noqa: F811
    with Child() as one, Child() as other:
        one.send("run", "one", 1), other.send("run", "other", 1)
        assert (one.answer(), other.answer()) == ("done", "done")
    assert set(threads(search="pay 250")) == {"in_branch", "in_items", "in_tool", "handed_over"}
    assert opened("in_tool").resume(approve=True).status == "done"


def test_a_migration_that_is_cut_off_starts_again(released, monkeypatch):  # noqa: F811
    with monkeypatch.context() as patch:
        module = {"sqlite": "sqlite_file", "postgres": "postgres_connection"}[released]
        patch.setattr(f"graphtroupe.storage.{module}._WORDS", ["CREATE TABLE words (a INT)", "NO STATEMENT"])
        with pytest.raises(Exception, match="syntax"):
            current_store()
    assert threads(search="expert") == ["handed_over"]
