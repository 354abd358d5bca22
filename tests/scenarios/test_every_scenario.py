import asyncio

import pytest

from graphs.catalogue import SCENARIOS
from tests.support.scenarios import CALLS, EXPECTED, MESSAGES, attachments

KEYS = {
    "poet_and_translator": {"poem", "translated-poem"},
    "company_detective": {"profile", "news", "financials", "report"},
    "code_refiner": {"generated_code", "feedback", "code-refiner-loop"},
    "content_moderation": {"report"},
    "invoice_checker": {"invoice", "problems", "readings", "csv"},
    "react": {"scratchpad"},
    "plan_and_solve": {"plan", "plan_fallback", "results", "answer"},
    "reflection": {"code", "review", "trajectory", "reflection-loop"},
    "tested_code": {"code", "test_run", "tested-code-loop"},
    "shop_desk": {"ticket", "cart", "orders"},
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_runs_twice_on_one_thread(name, start, server):
    session = start(name)
    first = session.send(MESSAGES[name], attachments=attachments(name))
    assert first.status == "done", first.error
    assert EXPECTED[name] in first.reply
    assert set(first.state) == KEYS.get(name, set())
    order = sorted if name == "company_detective" else list
    assert order(server.agents) == order(CALLS[name])
    assert first.usage["model_calls"] == len(CALLS[name])
    assert MESSAGES[name] in server.requests[0].last.text

    own_results = {request.agent: request.results for request in server.requests}
    server.requests.clear()
    second = asyncio.run(session.asend(f"Again: {MESSAGES[name]}", attachments=attachments(name)))
    assert second.status == "done", second.error
    assert EXPECTED[name] in second.reply
    assert set(second.state) == set(first.state)
    assert order(server.agents) == order(agent for agent in CALLS[name] if agent != "support-agent")
    opening = server.requests[0]
    assert f"Again: {MESSAGES[name]}" in opening.last.text
    forgets = name in ("content_moderation", "invoice_checker")
    assert opening.results == ([] if forgets else own_results[opening.agent])
    assert (first.reply in opening.text) != forgets
    history = session.history()
    assert sum(message.type == "human" for message in history) == 2
    assert history[-1].text == second.reply
