"""What sessions store: old files open for ever, and size grows in line with the conversation."""

import shutil
from pathlib import Path

import pytest

from benchmarks import storage
from graphtroupe import Session
from graphtroupe.events import ModelStarted
from graphtroupe.settings import load_settings
from graphtroupe.testing import ScriptedModel
from tests.storage.sample import THREAD, USER, team


@pytest.mark.parametrize("name", ["conversation_1.db"])
def test_a_released_conversation_opens_resumes_and_forks(name):
    load_settings().home.mkdir()
    shutil.copyfile(Path(__file__).with_name(name), load_settings().home / "conversations.db")
    assert [(row.thread, row.turns, row.status) for row in Session.conversations(USER)] == [
        (THREAD, 2, "paused")
    ]
    paid = []
    model = ScriptedModel({"clerk": ["Paid 250."], "closer": lambda request: request.system.splitlines()[-1]})
    session = Session(team(paid), THREAD, model=model)
    assert "20 is on its way." in session.export("markdown")
    last_call = [event.call for event in session.events(1) if isinstance(event, ModelStarted)][-1]
    assert "Tell Ana: Paid 20." in session.request(last_call)[0]["text"]

    (waiting,) = session.result().approvals
    assert session.resume(answers={waiting.call: True}).reply == "Tell Ana María: Paid 250."
    assert paid == [250] and "20 is on its way." in model.requests[0].text
    fork = session.fork({"receipt": "Nothing."}, at=session.steps(1)[1].id)
    assert fork.resume().reply == "Tell Ana: Nothing."


@pytest.mark.parametrize("name", storage.NAMES)
def test_later_turns_take_no_more_room_than_early_ones(name):
    size = storage.sizes(name, after=(2, 12, 22))
    early, late = size[12] - size[2], size[22] - size[12]
    assert late <= 1.2 * early  # A store that repeated the history would need about twice as much.
    assert 30 * late <= storage.MOST_BYTES.get(name, 30 * 2**20)
