from tests.support import library_desk
from tests.support.providers import call

DESK = library_desk.__file__
SCRIPT = {"finder": [call("search"), "Found."]}


def test_a_run_has_the_graphs_deps_shows_progress_and_lists_sources(cli, server):
    server.script(SCRIPT)
    ran = cli("run", DESK, "Tea?", "--thread", "t", "--json")
    assert ran.json["sources"] == [library_desk.PAGE]
    assert "finder: Searching <b>shelf</b> 1\n" in ran.err and "embedded" not in ran.err
    assert cli("resume", "--thread", "t", "--json").json["sources"] == [library_desk.PAGE]


def test_an_eval_has_the_graphs_deps(cli, server, write):
    server.script(SCRIPT)
    cases = write("cases.yaml", "- name: tea\n  message: Tea?\n  reply: Found\n")
    ran = cli("eval", DESK, str(cases), "--json")
    assert ran.code == 0, ran.out + ran.err
    assert "tea.example" in server.requests[-1].text
