import re

import pytest

from graphs.catalogue import SCENARIOS


def edges(text):
    names = dict(re.findall(r'^ *(n\d+)\(?\["(.*)"\]', text, re.MULTILINE))
    links = re.findall(r'^ *(n\d+) \S+>(?:\|"(.*)"\|)? (n\d+)$', text, re.MULTILINE)
    return [(names[source], label, names[target]) for source, label, target in links]


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_edge_of_a_scenario_is_drawn(cli, name):
    done = cli("draw", name)
    assert (done.code, done.out.splitlines()[0]) == (0, "graph TD")
    assert len(edges(done.out)) == len(SCENARIOS[name].load().get_graph(xray=True).edges)
    assert done.out.count("subgraph ") == len(re.findall(r"^ *end$", done.out, re.MULTILINE))


def test_routes_are_labelled(cli):
    assert ("support-agent", "to order-agent", "order-agent") in edges(cli("draw", "support_agent").out)


def test_names_stay_text(cli, write):
    write(
        "odd.py",
        """
from langgraph.graph import MessagesState, StateGraph
graph = StateGraph(MessagesState).add_sequence([(name, lambda _: {}) for name in ("研究", '<b>"x"', "end")])
graph.set_entry_point("研究")
""",
    )
    assert ("研究", "", "#60;b#62;#34;x#34;") in edges(cli("draw", "odd.py").out)
