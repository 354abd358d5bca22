import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphtroupe import settings
from tests.support.providers import call, transfer
from ui.console.catalogue import catalogue_of
from ui.targets import load_target

AGENT = """
from google.adk.agents import Agent
from .names import NAME
root_agent = Agent(name=NAME, model="gemini-2.5-flash", instruction="Help.", output_key="answer")
"""
REFUND = '''
def refund(amount: int) -> str:
    """Pay money back."""
    return "Paid."
'''
CONFIG = """
name: desk
model: gemini-2.5-flash
instruction: Help.
tools: [{name: shop.tools.refund}]
sub_agents: [{config_path: clerk.yaml}]
"""


@pytest.fixture(autouse=True)
def forget_env_files(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(settings, "_project_files", ())
    yield
    settings._project_files = ()
    settings.export_foreign(settings.load_settings())


@pytest.fixture
def project(write):
    def project(folder, name="desk"):
        write(f"{folder}/__init__.py", "from . import agent")
        write(f"{folder}/names.py", f"NAME = {name!r}")
        return write(f"{folder}/agent.py", AGENT).parent

    return project


@pytest.fixture
def config(write):
    write("shop/tools.py", REFUND)
    write("shop/clerk.yaml", "name: clerk\ninstruction: Refund.")
    return write("shop/root_agent.yaml", CONFIG)


@pytest.mark.parametrize("name", ["shop", "my-shop", "shop.v2", "tools", "json", "my shop"])
def test_each_way_to_name_a_folder_gives_one_target(project, name, monkeypatch):
    folder = project(f"agents/{name}")
    specs = [f"agents/{name}", f"agents/{name}/", f"agents/{name}/agent.py", "agents", str(folder)]
    targets = [load_target(spec) for spec in specs]
    monkeypatch.chdir(folder)
    for target in (*targets, load_target("."), load_target("agent.py")):
        assert (target.spec, target.name, target.graph.name) == (str(folder), name, name)
        assert "desk" in target.graph.nodes


def test_other_layouts(write):
    made = "from google.adk.agents import Agent\nroot_agent = Agent(name={})\n"
    write("whole/__init__.py", made.format("'a'"))
    write("bare/agent.py", "from bare.names import NAME\n" + made.format("NAME"))
    write("bare/names.py", "NAME = 'b'")
    write("single.py", made.format("'c'") + "other = Agent(name='d')")
    app = "from google.adk.apps import App\napp = App(name='store', root_agent=Agent(name='e'))"
    write("with_app/agent.py", made.format("'unused'") + app)
    specs = ["whole", "bare", "single.py", "single.py:other", "single:root_agent", "with_app"]
    for spec, node in zip(specs, "abcdce", strict=True):
        assert node in load_target(spec).graph.nodes
    assert load_target("with_app").graph.name == "store"


def test_a_file_with_a_graph_is_still_that_graph(write):
    ours = "from graphtroupe import Agent, build\nroot_agent = Agent('a', 'Help.')\ngraph = build(root_agent)"
    write("ported/.env", "SHOP_NAME=unread")
    assert load_target(str(write("ported/agent.py", ours))).name == "agent"
    assert "SHOP_NAME" not in os.environ


def test_a_conversation_goes_on_from_another_folder(cli, server, project, monkeypatch):
    folder = project("shop")
    server.script({"desk": ["Hello.", "Again."]})
    monkeypatch.setenv("GRAPHTROUPE_MODEL", "openai:test")
    assert cli("run", "shop/", "Hi", "--thread", "t", "--json").json["state"] == {"answer": "Hello."}
    monkeypatch.chdir(folder)
    assert cli("resume", "--thread", "t", "--json").json["reply"] == "Hello."
    assert cli("run", ".", "More", "--thread", "t", "--json").json["reply"] == "Again."
    assert '["desk"]' in cli("draw", ".").out


def test_approval_replay_and_eval(cli, server, write, store_backend):
    shutil.copytree(Path(__file__).parents[1] / "support" / "adk_shop", "shop")
    refund = {"front": [transfer("clerk")], "clerk": [call("refund", amount=5), "Paid."]}
    server.script(refund)
    assert cli("run", "shop/", "Refund", "--thread", "t", "--input", "tone=warm").code == 3
    write("shop/agent.py", Path("shop/agent.py").read_text().replace("what is asked", "at once"))
    for _ in range(2):
        cli("resume", "--thread", "t", "--approve", "--args", '{"amount": 4}')
    state = cli("resume", "--thread", "t", "--json").json["state"]
    assert state == {"tone": "warm", "visits": 1, "user:refunded": 4, "app:refunded": 4, "outcome": "Paid."}

    server.script({"front": ["Hello."]})
    assert "Hello." in cli("run", "shop/", "Hi", "--record", "tape.json").out
    assert "Hello." in cli("run", "shop/", "Hi", "--replay", "tape.json").out

    uses = [{"name": "transfer_to_agent", "args": {"agent_name": "clerk"}}]
    turn = {
        "user_content": {"parts": [{"text": "Refund"}]},
        "final_response": {"parts": [{"text": "How much?"}]},
        "intermediate_data": {"tool_uses": uses},
    }
    given = {"app_name": "shop", "user_id": "ada", "state": {"tone": "curt"}}
    cases = [{"eval_id": "asks", "conversation": [turn], "session_input": given}]
    write("shop/orders.evalset.json", json.dumps({"eval_set_id": "orders", "eval_cases": cases}))
    server.script({"front": [transfer("clerk")], "clerk": ["How much?"]})
    outcome = cli("eval", "shop/", "shop/orders.evalset.json")
    assert outcome.code == 0, outcome.out + outcome.err
    assert "The tone is curt." in server.requests[-1].system
    server.assert_done()


def test_a_fork_of_a_yaml_pipeline(cli, server, write):
    write("line/writer.yaml", "name: writer\ninstruction: Write.\noutput_key: draft")
    write("line/editor.yaml", "name: editor\ninstruction: Edit {draft}")
    members = "[{config_path: writer.yaml}, {config_path: editor.yaml}]"
    write("line/root_agent.yaml", f"agent_class: SequentialAgent\nname: line\nsub_agents: {members}")
    server.script({"writer": ["Dull."], "editor": ["Fine.", "Better."]})
    assert cli("run", "line/", "Go", "--thread", "t").code == 0
    assert "writer" in cli("fork", "--thread", "t", "--steps").out
    cli("fork", "--thread", "t", "--set", "draft=Bright.", "--to", "u")
    assert cli("resume", "--thread", "u", "--json").json["reply"] == "Better."
    assert "Edit Bright." in server.requests[-1].system
    assert "Dull." not in server.requests[-1].text


def test_the_env_file_is_read_before_the_import_and_the_settings(cli, server, project, write, monkeypatch):
    project("repo/agents/shop")
    server.script({"from_file_outside": ["Hello."]})
    names = "from os import environ as e\ne['EMPTY'], e['OPENAI_API_KEY']\nNAME = e['A'] + e['B']"
    write("repo/agents/shop/names.py", names)
    write(".env", "A=working_folder")
    given = f"OPENAI_API_KEY={os.environ['OPENAI_API_KEY']}\nGRAPHTROUPE_MODEL=openai:test"
    write("repo/.env", f"A=from_file\nB=_lost\nEMPTY=\n{given}")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("B", "_outside")
    assert cli("run", "repo/agents/shop", "Hi", "--json").json["reply"] == "Hello."


def test_a_broken_env_file_is_named(cli, project, write):
    project("shop")
    file = write("shop/.env", "GOOGLE_API_KEY\n")
    assert f"Line 1 of {file} is not NAME=value" in cli("check", "shop").err


def test_a_parent_folder(cli, project, write, caplog):
    for name in ("one", "two"):
        project(f"agents/{name}", name)
        write(f"agents/{name}/.env", f"SHOP_NAME={name}")
    write("agents/notes/__init__.py", "")
    entries = catalogue_of(["agents"])
    assert [name in entry.load().graph.nodes for name, entry in entries.items()] == [True, True]
    assert "overrides SHOP_NAME" in caplog.text
    assert "several ADK agents: one, two" in cli("run", "agents", "Hi").err
    assert "holds no ADK agent" in cli("run", "agents/notes", "Hi").err


def test_a_yaml_config(config):
    for spec in ("shop", "shop/root_agent.yaml"):
        assert {"desk", "desk.tools", "clerk"} <= set(load_target(spec).graph.nodes)
    assert load_target("shop/clerk.yaml").name == "clerk"
    assert "shop" not in sys.modules


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("clerk.yaml", "name: [", "clerk.yaml: ParserError"),
        ("clerk.yaml", "name: clerk\ninstruction: Go.\ninstrution: Go.", "instrution"),
        ("clerk.yaml", "name: clerk".encode("utf-16"), "clerk.yaml: it is not UTF-8"),
        ("tools.py", "import nowhere", "tools.py, line 1: ModuleNotFoundError"),
    ],
)
def test_a_mistake_is_placed_in_its_file(cli, config, write, file, text, error):
    write(f"shop/{file}", text)
    outcome = cli("check", "shop")
    assert outcome.code == 2
    assert error in outcome.err


def test_the_console_picks_up_edits(config, write):
    [entry] = catalogue_of(["shop/"]).values()
    assert entry.load() is entry.load()
    os.utime(write("shop/clerk.yaml", "name: teller\ninstruction: Refund."), (1, 1))
    assert "teller" in entry.load().graph.nodes
    os.utime(write("shop/tools.py", REFUND.replace("Paid", "Sent")), (1, 1))
    assert entry.load().adk.tools[0](1) == "Sent."


def test_check_fails_only_for_what_is_proved(cli, project, write):
    for folder, key, code, word in (("sure", "{name}", 2, "proved"), ("unsure", "{name?}", 0, "guess")):
        write(project(folder) / "agent.py", AGENT.replace("Help.", key))
        assert f"\n{word}: desk: It reads {key}" in cli("check", folder).out
        outcome = cli("check", folder, "--json")
        [finding] = outcome.json["findings"]
        assert (outcome.code, finding["path"], finding["proved"]) == (code, ["desk"], word == "proved")


def test_without_the_extra_the_error_names_it(cli, project, monkeypatch):
    def version(name):
        raise importlib.metadata.PackageNotFoundError(name)

    project("shop")
    monkeypatch.setattr(importlib.metadata, "version", version)
    for command in ("check", "ui"):
        assert "Install the `adk` extra" in cli(command, "shop").err


def test_other_targets_do_not_import_adk():
    code = "import sys, ui.cli; ui.cli.main(['check', 'shop_desk']); sys.exit('google.adk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
