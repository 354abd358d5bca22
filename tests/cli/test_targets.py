import hashlib
import importlib
import sys

import pytest

import tools.weather
import ui.targets
from graphtroupe import WiringError
from graphtroupe.errors import UsageError
from ui.targets import load_target

HEAD = "from graphtroupe import Agent, Step, build\n"
PLAIN = HEAD + 'graph = build(Agent("helper", "Help."))\n'


def named_by(statement):
    return HEAD + f'{statement}\ngraph = build(Agent(NAME, "Help."))\n'


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("spec", ["poet_and_translator", "Poet-and-translator"])
def test_a_scenario_loads_by_name(spec):
    target = load_target(spec)
    assert (target.spec, target.name) == ("poet_and_translator", "poet_and_translator")
    assert target.path.name == "poet_and_translator.py"


@pytest.mark.parametrize(
    "spec", ["app/team.py", "app/team.py:graph", "app/team.py:other", "app.team:graph", "app.team:other"]
)
def test_a_spec_loads_again_from_any_folder(spec, write, monkeypatch):
    path = write("app/team.py", PLAIN + 'other = build(Agent("second", "Help."))')
    first = load_target(spec)
    monkeypatch.chdir(write("elsewhere/file", "").parent)
    again = load_target(first.spec, reload=True)
    assert again.graph.name == first.graph.name == ("second" if "other" in spec else "helper")
    assert (again.spec, again.path) == (first.spec, path)


def test_an_installed_module_keeps_its_plain_name():
    assert load_target("graphs.science_teacher:graph").spec == "graphs.science_teacher:graph"


@pytest.mark.parametrize("name", ["my team.v2.py", "my-team.py", "团队.py", "json.py"])
def test_any_file_name_will_do(name, write):
    write(name, "import json\njson.loads('1')\n" + PLAIN)
    assert load_target(name).graph.name == "helper"


def test_a_file_may_have_a_bom_and_windows_line_ends(write):
    write("team.py", PLAIN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_target("team.py").graph.name == "helper"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef broken(:\n", r"team.py, line 2: SyntaxError"),
        ("import json\n\njson.loads('{')\n", r"team.py, line 3: JSONDecodeError"),
        ("import no_such_package\n", r"line 1: ModuleNotFoundError: No module named 'no_such_package'"),
        ("import sys\nsys.exit(4)\n", r"line 2: it exits when imported"),
        (PLAIN.encode("utf-16"), r"Save it as UTF-8"),
        ('x = "café"'.encode("cp1252"), r"Save it as UTF-8"),
        ("", r"has no `graph`. Add `graph = build"),
        (PLAIN.replace("graph =", "team ="), r"Did you mean team.py:team\?"),
        (HEAD + 'graph = Agent("helper", "Help.")', r"Wrap it in build"),
        ("graph = 3", r"is of type int"),
    ],
)
def test_a_broken_file_gets_one_line(text, message, write):
    write("team.py", text)
    with pytest.raises(UsageError, match=message) as raised:
        load_target("team.py")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("code_refinr", "Did you mean code_refiner?"),
        ("poet", "Did you mean poet_and_translator?"),
        ("team", "Did you mean team.py?"),
        ("teem.py", "Did you mean team.py?"),
        ("", "Unknown scenario"),
        ("no_such_module:graph", "No module named 'no_such_module'"),
        ("not a module:graph", "is not a module's name"),
    ],
)
def test_a_wrong_name_gets_a_hint(spec, message, write):
    write("team.py", PLAIN)
    with pytest.raises(UsageError) as raised:
        load_target(spec)
    assert message in str(raised.value)


def test_wiring_problems_keep_their_type(write):
    write("team.py", PLAIN.replace("Help.", "Use {missing}."))
    with pytest.raises(WiringError, match="missing"):
        load_target("team.py")


@pytest.mark.parametrize("statement", ["from names import NAME", "from . import names\nNAME = names.NAME"])
def test_reload_picks_up_an_edited_sibling(statement, write):
    write("team.py", named_by(statement))
    write("names.py", 'NAME = "one"')
    assert load_target("team.py").graph.name == "one"
    write("names.py", 'NAME = "two"')
    assert load_target("team.py").graph.name == "one"
    assert load_target("team.py", reload=True).graph.name == "two"


def test_two_folders_keep_their_own_siblings(write):
    for name in ("one", "two"):
        write(f"{name}/team.py", named_by("from names import NAME"))
        write(f"{name}/names.py", f'NAME = "{name}"')
    assert [load_target(f"{name}/team.py").graph.name for name in ("one", "two")] == ["one", "two"]


@pytest.mark.parametrize("ours", ["tools", "ui", "graphs"])
@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("{}.py", "from {} import NAME"),
        ("{}/__init__.py", "import {0}\nNAME = {0}.NAME"),
        ("{}/mine.py", "import {0}.mine\nNAME = {0}.mine.NAME"),
        ("{}/mine.py", "from {} import mine\nNAME = mine.NAME"),
    ],
)
def test_the_users_modules_may_have_our_names(ours, file, statement, write):
    write(file.format(ours), 'NAME = "theirs"')
    write("team.py", named_by(statement.format(ours)))
    assert load_target("team.py").graph.name == "theirs"
    assert (sys.modules["tools"].weather, sys.modules["ui"].targets) == (tools.weather, ui.targets)
    assert load_target("latest_news", reload=True).name == "latest_news"


def test_an_import_inside_a_function_finds_the_users_module(write):
    write("tools.py", 'WORD = "theirs"')
    step = "def word() -> str:\n    from tools import WORD\n    return WORD\n"
    write("team.py", HEAD + step + 'graph = build(Step("say", word, output_key="word"))')
    assert load_target("team.py").graph.invoke({"messages": "Go"})["word"] == "theirs"


def test_a_file_in_a_package_may_import_that_package(write):
    write("app/__init__.py", "")
    write("app/names.py", 'NAME = "inside"')
    write("app/team.py", named_by("from app.names import NAME"))
    assert load_target("app/team.py").graph.name == "inside"


def test_a_bare_folder_hides_no_installed_package(write):
    write("rich/cells.py", "raise SystemExit")
    write("team.py", "from rich.cells import cell_len\n" + PLAIN)
    assert load_target("team.py").graph.name == "helper"


def test_asking_for_our_tools_past_theirs_says_so(write):
    theirs = write("tools.py", "")
    write("team.py", "from tools.search import web_search\n" + PLAIN)
    with pytest.raises(UsageError) as raised:
        load_target("team.py")
    assert f"{theirs} hides graphtroupe's `tools`" in str(raised.value)
    assert "_user_" not in str(raised.value)


@pytest.mark.parametrize("packages", [["app", "app/team"], ["app"], []])
def test_a_file_in_a_package_is_the_module_that_its_dotted_name_gives(packages, write):
    for package in packages:
        write(f"{package}/__init__.py", "")
    write("app/names.py", 'NAME = "above"')
    write("app/team/agent.py", named_by("from ..names import NAME"))
    graph = load_target("app/team/agent.py").graph
    assert graph.name == "above"
    assert graph is load_target("app.team.agent:graph").graph
    write("app/names.py", 'NAME = "edited"')
    assert load_target("app/team/agent.py", reload=True).graph.name == "edited"


@pytest.mark.parametrize("file", ["agent", "shop"])
def test_each_module_of_a_package_runs_once_however_it_is_imported(file, write, capsys):
    write("shop/__init__.py", f"from . import {file}")
    write("shop/store.py", "print('store')")
    imports = "import store, shop.store\nfrom . import store\nfrom shop import store\nprint('agent')\n"
    write(f"shop/{file}.py", imports + PLAIN)
    load_target(f"shop/{file}.py")
    assert capsys.readouterr().out == "store\nagent\n"


def test_two_targets_in_one_package_keep_their_own_siblings(write):
    write("app/__init__.py", "")
    for name in ("one", "two"):
        write(f"app/{name}/__init__.py", "")
        write(f"app/{name}/team.py", named_by("from names import NAME"))
        write(f"app/{name}/names.py", f'NAME = "{name}"')
    assert [load_target(f"app/{name}/team.py").graph.name for name in ("one", "two")] == ["one", "two"]


def test_a_file_that_needs_nothing_of_its_broken_package_loads_with_a_warning(write, caplog):
    write("app/__init__.py", "import no_such_package")
    write("app/team.py", PLAIN)
    write("app/needy.py", "import app\n" + PLAIN)
    assert load_target("app/team.py").graph.name == "helper"
    assert "no_such_package" in caplog.text
    with pytest.raises(UsageError, match=r"__init__.py, line 1: .*no_such_package"):
        load_target("app/needy.py")


@pytest.mark.parametrize("file", ["agent", "shop"])
def test_a_stored_object_finds_its_class_under_the_name_that_a_lone_file_has(file, write):
    write("shop/__init__.py", "")
    path = write(f"shop/{file}.py", PLAIN)
    graph = load_target(str(path)).graph
    digest = hashlib.sha256(bytes(path.parent) + b"\0" + bytes(path.parent.parent)).hexdigest()[:8]
    assert importlib.import_module(f"_user_{digest}.{file}").graph is graph
