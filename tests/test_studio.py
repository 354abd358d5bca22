"""The scenarios under a real `langgraph dev`, through the API that Studio uses."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe.attachments import load_file
from tests.conftest import SETTING_PREFIXES
from tests.support.providers import FakeProvider, call, transfer
from tests.support.scenarios import CALLS, EXPECTED, MESSAGES, attachments, script
from tests.support.services import Services

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
REFUNDS = '''
from graphtroupe import Agent, Ask, Sequential, Step, Switch, Tool, build

def refund(amount: int) -> str:
    """Pay money back."""
    return f"Paid {amount}."

graph = build(Agent("clerk", "Give refunds.", tools=[Tool(refund, approval=True)]))
form = build(Ask("many", "How many?", output_key="count", output_schema=int))
cases = {"buy": Step("seller", lambda: "Tea.")}
route = Switch("route", on="kind", cases=cases, default=Step("other", lambda: "No."))
desk = build(Sequential("desk", [Step("triage", lambda: "buy", output_key="kind"), route]))
'''


def clerk(request):
    return f"Outcome: {request.last.text}" if request.results else call("refund", amount=30)


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    sdk = pytest.importorskip("langgraph_sdk")
    pytest.importorskip("langgraph_api")
    folder = tmp_path_factory.mktemp("studio")
    config = json.loads((ROOT / "langgraph.json").read_text())
    config["graphs"]["refunds"] = "refunds:graph"
    config["graphs"]["form"] = "refunds:form"
    config["graphs"]["desk"] = "refunds:desk"
    config["graphs"]["shop"] = "refunds:shop"
    (folder / "langgraph.json").write_text(json.dumps(config))
    shop = f"shop = load_target({str(ROOT / 'tests/support/adk_shop')!a}).graph"
    (folder / "refunds.py").write_text(f"{REFUNDS}from ui.targets import load_target\n{shop}")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    command += ["--port", str(port), "--n-jobs-per-worker", "4"]
    log = folder / "server.log"
    replies = {"clerk": clerk, "front": transfer("clerk"), "*": script}
    with FakeProvider(replies) as provider, Services(), log.open("w") as output:
        env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
        env |= {**provider.env("openai"), **provider.env("gemini"), **QUIET, "GRAPHTROUPE_HOME": str(folder)}
        env["GRAPHTROUPE_WEATHER_URL"] = os.environ["GRAPHTROUPE_WEATHER_URL"]
        server = psutil.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT)
        try:
            wait_until_ready(server, port, log)
            with sdk.get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None, timeout=120) as client:
                yield SimpleNamespace(client=client, provider=provider)
        finally:
            if server.poll() is None:
                for process in [*server.children(recursive=True), server]:
                    process.kill()
            server.wait()


def wait_until_ready(server, port, log):
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail(f"langgraph dev did not start:\n{log.read_text()[-3000:]}")


def run(studio, name, thread, message=None):
    """The parts of a streamed turn, as (mode, whether it is from a subgraph, data)."""
    files = [load_file(source).block() for source in attachments(name)]
    content = [{"type": "text", "text": message or MESSAGES[name]}, *files]  # As Studio's chat sends it.
    parts = studio.client.runs.stream(
        thread,
        name,
        input={"messages": [{"type": "human", "content": content}]},
        stream_mode=["messages-tuple", "debug"],
        stream_subgraphs=True,
    )
    found = [(part.event.partition("|")[0], "|" in part.event, part.data) for part in parts]
    assert [data for mode, _, data in found if mode == "error"] == []
    return found


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def assistant_id(studio, name):
    return studio.client.assistants.search(graph_id=name)[0]["assistant_id"]


def assert_routes_are_drawn(studio, name, parts):
    edges = {(edge["source"], edge["target"]) for edge in studio.client.assistants.get_graph(name)["edges"]}
    steps = defaultdict(set)
    for mode, nested, data in parts:
        if mode == "debug" and not nested and data["type"] == "task":
            steps[data["step"]].add(data["payload"]["name"])
    path = [{"__start__"}, *(steps[step] for step in sorted(steps)), {"__end__"}]
    assert len(path) > 3
    for sources, targets in pairwise(path):
        assert {(source, target) for source in sources for target in targets} <= edges


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_is_described_and_drawn(studio, name):
    schemas = studio.client.assistants.get_schemas(assistant_id(studio, name))
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    assert "messages" in schemas["output_schema"]["properties"]
    assert "messages" in schemas["state_schema"]["properties"]
    assert schemas["context_schema"]["properties"]["model"]["type"] == "string"
    nodes = studio.client.assistants.get_graph(name, xray=True)["nodes"]
    assert set(CALLS[name]) <= {node["id"].rpartition(":")[2] for node in nodes}


def test_keys_are_typed_in_the_schema(studio):
    output = studio.client.assistants.get_schemas(assistant_id(studio, "plan_and_solve"))["output_schema"]
    kinds = {key: shape.get("type") for key, shape in output["properties"].items()}
    assert kinds.items() >= {"plan": "array", "plan_fallback": "boolean", "answer": "string"}.items()


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_runs_along_drawn_edges_and_streams_each_answer_once(studio, name):
    thread = studio.client.threads.create()["thread_id"]
    parts = run(studio, name, thread)
    assert_routes_are_drawn(studio, name, parts)
    _, *answers = studio.client.threads.get_state(thread)["values"]["messages"]
    assert EXPECTED[name] in text_of(answers[-1])

    streamed, speakers = defaultdict(list), defaultdict(set)
    for message, about in (data for mode, _, data in parts if mode == "messages"):
        streamed[message["id"]].append(text_of(message))
        speakers[about["langgraph_node"]].add(message["id"])
    # Studio shows one bubble for each id: there must be one for each model call, and no more.
    assert {agent: len(speakers.pop(agent, ())) for agent in set(CALLS[name])} == Counter(CALLS[name])
    steps = {"reflection": {"present"}, "invoice_checker": {"report"}, "tested_code": {"feedback", "present"}}
    assert set(speakers) == steps.get(name, set())
    for answer in answers:
        assert "".join(streamed[answer["id"]]).count(text_of(answer)) == 1
    assert max(map(len, streamed.values())) > 1


def test_transfers_in_later_turns_are_drawn_too(studio):
    thread = studio.client.threads.create()["thread_id"]
    for message in ("The router is dead.", "Where is my order?"):
        assert_routes_are_drawn(studio, "support_agent", run(studio, "support_agent", thread, message))
    messages = studio.client.threads.get_state(thread)["values"]["messages"]
    assert [message["name"] for message in messages] == [None, "after-sale-agent", None, "order-agent"]


@pytest.mark.parametrize("name", ["search_agent_as_tool", "react"])
def test_the_context_form_chooses_the_model(studio, name):
    studio.provider.requests.clear()
    studio.client.runs.wait(None, name, input={"messages": MESSAGES[name]}, context={"model": "openai:other"})
    assert [request.model for request in studio.provider.requests] == ["other"] * len(CALLS[name])


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(True, "Paid 30."), ({"approve": True, "args": {"amount": 5}}, "Paid 5."), (False, "rejected")],
)
def test_an_approval_is_answered_through_the_sdk(studio, answer, outcome):
    studio.provider.requests.clear()
    thread = studio.client.threads.create()["thread_id"]
    (waiting,) = studio.client.runs.wait(thread, "refunds", input={"messages": "Refund me."})["__interrupt__"]
    assert (waiting["value"]["name"], waiting["value"]["args"]) == ("refund", {"amount": 30})
    output = studio.client.runs.wait(thread, "refunds", command={"resume": {waiting["id"]: answer}})
    assert outcome in text_of(output["messages"][-1])
    assert studio.provider.agents == ["clerk", "clerk"]


def test_an_adk_project_is_described_and_runs(studio):
    client = studio.client
    schemas = client.assistants.get_schemas(assistant_id(studio, "shop"))
    assert list(schemas["input_schema"]["properties"]) == ["messages", "state"]
    assert {"front", "clerk.tools"} <= {node["id"] for node in client.assistants.get_graph("shop")["nodes"]}
    thread = client.threads.create()["thread_id"]
    given = {"messages": "Refund me.", "state": None}  # The form's field was left empty.
    (waiting,) = client.runs.wait(thread, "shop", input=given)["__interrupt__"]
    output = client.runs.wait(thread, "shop", command={"resume": {waiting["id"]: True}})
    assert "paid" in text_of(output["messages"][-1])
    assert output["state"]["user:refunded"] == 30


def test_a_question_is_answered_through_the_sdk(studio):
    thread = studio.client.threads.create()["thread_id"]
    (waiting,) = studio.client.runs.wait(thread, "form", input={"messages": "Tea"})["__interrupt__"]
    assert waiting["value"]["question"] == "How many?"
    (again,) = studio.client.runs.wait(thread, "form", command={"resume": "lots"})["__interrupt__"]
    assert '"count"' in again["value"]["problem"]
    assert studio.client.runs.wait(thread, "form", command={"resume": 2})["count"] == 2


def test_a_switch_s_cases_are_drawn_and_an_edit_of_its_key_takes_another(studio):
    edges = studio.client.assistants.get_graph(assistant_id(studio, "desk"))["edges"]
    drawn = {edge["data"]: edge["target"] for edge in edges if edge["source"] == "route"}
    assert drawn == {"buy": "seller", "default": "other"}
    threads, runs = studio.client.threads, studio.client.runs
    thread = threads.create()["thread_id"]
    assert text_of(runs.wait(thread, "desk", input={"messages": "Hi"})["messages"][-1]) == "Tea."
    (before,) = (state for state in threads.get_history(thread) if state["next"] == ["route"])
    edited = threads.update_state(thread, {"kind": "sell"}, checkpoint=before["checkpoint"])
    assert text_of(runs.wait(thread, "desk", checkpoint=edited["checkpoint"])["messages"][-1]) == "No."
