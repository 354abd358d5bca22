from graphtroupe import Session
from graphtroupe.sessions.timeline import fold
from ui.console.outline import Outline
from ui.console.trace import trace

BRIEF = """
from graphtroupe import Agent, History, build

graph = build(Agent("helper", "Help.", history=History(turns=0, summarize=True)))
"""


def test_the_command_line_and_the_console_show_a_summary_and_its_cost(cli, server, write):
    write("brief.py", BRIEF)
    server.script({"helper": "Hello.", "helper.summary": "The user is Ana."})
    cli("run", "brief.py", "I am Ana.", "--thread", "t")
    ran = cli("run", "brief.py", "Who am I?", "--thread", "t", "--verbose")
    assert ran.out.index("helper.summary") < ran.out.index("The user is Ana.") < ran.out.index("Hello.")
    assert "now sees 1 earlier turn only as a summary" in ran.err
    assert "helper.summary: 1 model call" in ran.err
    namespace = {}
    exec(BRIEF, namespace)
    page = trace(Outline(namespace["graph"], fold(Session(namespace["graph"], "t").events())), unfolded=True)
    assert "The user is Ana." in page and "only as a summary" in page and "2 model calls" in page
