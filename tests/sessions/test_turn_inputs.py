"""A turn's events say which inputs it was given."""

from datetime import date

from pydantic import SecretStr

from graphtroupe import Session, Step, build


def test_each_turn_records_its_own_inputs_without_their_secrets():
    inputs = {"day": date, "pin": SecretStr, "count": int | None}
    session = Session(build(Step("say", lambda day, pin: "Done."), inputs=inputs))
    session.send("One", inputs={"day": date(2026, 3, 1), "pin": "4711-open", "count": 2**70})
    session.send("Two", inputs={"day": "2026-03-02", "pin": "4711-open"})
    assert session.events(1)[0].inputs == {"day": "2026-03-01", "pin": "**********", "count": 2**70}
    assert session.events(2)[0].inputs == {"day": "2026-03-02", "pin": "**********"}
    assert "4711-open" not in session.export()
