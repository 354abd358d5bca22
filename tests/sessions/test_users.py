"""Who can open a thread."""

import pytest

from graphtroupe import Session
from graphtroupe.errors import UsageError
from tests.sessions.teams import POETS, poets

USES = {
    "send": lambda session: session.send("sky"),
    "repeat": lambda session: session.send("sea", id="a"),
    "fork": lambda session: session.fork({"poem": "Mine"}),
    "request": lambda session: session.request("any"),
    **{
        name: getattr(Session, name)
        for name in ("resume", "history", "events", "result", "steps", "export", "delete")
    },
}


@pytest.mark.parametrize("user", ["", " \t", "bob"])
def test_a_named_users_thread_opens_for_no_other_and_no_empty_user(user):
    first = Session(POETS, "t", model=poets(), user="ana").send("sea", id="a")
    for use in USES.values():
        with pytest.raises(UsageError, match=r"another user|A user's name"):
            use(Session(POETS, "t", model=poets(), user=user))
    assert Session.conversations(user) == []
    assert Session(POETS, "t").result() == first


def test_an_empty_user_shares_the_threads_that_have_none():
    Session(POETS, "t", model=poets()).send("sea")
    session = Session(POETS, "t", model=poets(), user="")
    assert session.send("sky").reply == "fr(On sky)"
    assert session.fork({"poem": "Mine"}).resume().reply == "fr(Mine)"
    assert len(Session.conversations("")) == 2
