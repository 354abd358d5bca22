import pickle
import random
import re
import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations, count
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from graphs.catalogue import SCENARIOS
from graphtroupe import Agent, Loop, Parallel, Sequential, Session, Step, build
from graphtroupe.display.diagram import diagram
from graphtroupe.display.markup import prose
from graphtroupe.display.shapes import Marks
from tests.support.scenarios import CALLS

SVG = "{http://www.w3.org/2000/svg}"


def boxes(svg):
    """Each node's name and its left, top, right and bottom, and the size of the picture."""
    root, found = ElementTree.fromstring(svg), {}

    def visit(element, x, y):
        if moved := re.match(r"translate\((\S+) (\S+)\)", element.get("transform", "")):
            x, y = x + float(moved[1]), y + float(moved[2])
        if name := element.get("data-agent"):
            size = element.find(f"{SVG}rect").attrib
            found[name] = (x, y, x + float(size["width"]), y + float(size["height"]))
        for child in element:
            visit(child, x, y)

    visit(root, 0, 0)
    return found, float(root.get("width")), float(root.get("height"))


def assert_legible(graph, names):
    found, width, height = boxes(diagram(graph))
    assert set(names) <= set(found)
    assert all(0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height for x1, y1, x2, y2 in found.values())
    for a, b in combinations(found.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_agent_of_a_scenario_is_drawn(name):
    assert_legible(SCENARIOS[name].load(), CALLS[name])


@pytest.mark.parametrize("seed", range(15))
def test_no_boxes_overlap_in_a_random_tree(seed):
    chance, numbers, agents = random.Random(seed), count(), []

    def block(depth):
        name = f"{chance.choice(['a', '诗人', 'long-' * 9])}{next(numbers)}"
        kind = chance.choice(["sequence", "parallel", "loop", "supervisor", "caller"]) if depth else "agent"
        inner = [block(chance.randrange(depth)) for _ in range(chance.randint(1, 3) if depth else 0)]
        if kind in ("sequence", "parallel"):
            return (Sequential if kind == "sequence" else Parallel)(name, inner, description="d")
        if kind == "loop":
            return Loop(name, inner, max_iterations=2, description="d")
        agents.append(name)
        if kind == "caller":
            agents.append(f"tool{name[-1]}-{len(agents)}")
            tool = Agent(agents[-1], "Work.", description="d")
            return Agent(name, "Work.", description="d", tools=[tool], sub_agents=inner)
        return Agent(name, "Work.", description="d", sub_agents=inner)

    assert_legible(build(block(3)), agents)


def test_a_hand_written_graph_is_drawn_with_its_cycles_and_loose_nodes():
    builder = StateGraph(MessagesState)
    for name in ("a", "b", "c", "loose"):
        builder.add_node(name, lambda _: {})
    builder.set_entry_point("a").add_conditional_edges("a", lambda _: "b", ["a", "b", "c"])
    assert_legible(builder.add_edge("b", "a").compile(), ["a", "b", "c", "loose"])


def test_names_stay_text_in_a_diagram():
    name = "<img src=x onerror='a'>&"
    svg = diagram(build(Agent(name, "Work.")))
    assert name in boxes(svg)[0]
    assert "img" not in Page(svg).tags


def test_only_the_route_taken_is_marked():
    graph = SCENARIOS["support_agent"].load()
    states = {("support-agent",): "done", ("support-agent", "order-agent"): "running"}
    svg = diagram(graph, Marks(states, moves={("support-agent", "order-agent")}))
    root = ElementTree.fromstring(svg)
    classes = {node.get("data-agent"): node.get("class") for node in root.iterfind(".//*[@data-agent]")}
    assert classes == {
        "support-agent": "node done",
        "order-agent": "node running",
        "after-sale-agent": "node",
    }
    transfers = [edge.get("class") for edge in root.iterfind(".//*[@stroke-dasharray]/..")]
    assert transfers == ["edge taken", "edge"]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <b>bold</b>",
        "From $120 to $135, or $$x^2$$",
        "2*3*4 is 24, and 2**10 is more than (a+b)*(c+d)*x**2",
        ":red[alarm] :smile: a -> b -- c",
        "[click](javascript:alert(1)) main.py __init__.py",
        "class A:\n    def __init__(self):\n        pass",
    ],
)
def test_text_stays_text(text):
    page = Page(prose(text))
    assert page.text.strip() == text
    assert page.tags <= {"div", "p", "pre", "code", "span"}


@pytest.mark.parametrize(
    "text", ["![a](https://example.com/a.png)", "![a][1]\n\n[1]: https://example.com/a.png"]
)
def test_an_image_becomes_a_link(text):
    page = Page(prose(text))
    assert page.links == ["https://example.com/a.png"] and "img" not in page.tags


@pytest.mark.parametrize("language", ["python", "", '"><script>'])
def test_a_code_block_is_intact(language):
    source = "\nif a < b and '$x' or \"![i](http://h/i)\":\n\t  print('&amp;')\n"
    assert Page(prose(f"```{language}\n{source}```")).text == source


@pytest.mark.parametrize(
    "text", ["**Up** and *down*", "**1.** (*a*)", "这是**重点**和*细节*。", "**2*3** *x*"]
)
def test_emphasis_is_still_shown(text):
    assert {"strong", "em"} <= Page(prose(text)).tags


def test_a_notebook_shows_a_graph_that_is_still_plain():
    graph = build(Step("greet", lambda: "Hello"))
    shown, _ = DisplayFormatter().format(graph)
    assert "greet" in boxes(shown["text/html"])[0] and "image/png" not in shown
    assert type(graph) is CompiledStateGraph
    assert graph.copy({}).invoke({"messages": "Hi"})["messages"][-1].text == "Hello"


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_notebook_shows_every_scenario_with_no_web_service(name):
    shown = vars(SCENARIOS[name].load())["_repr_mimebundle_"]()  # Never the class's, which goes online.
    assert set(CALLS[name]) <= set(boxes(shown["text/html"])[0])


def test_a_notebook_shows_a_result():
    step = Step("quote", lambda: "**Up** <i>$1 to $2</i>", output_key="price", answer=True)
    result = pickle.loads(pickle.dumps(Session(build(step)).send("Hi")))
    page = Page(DisplayFormatter().format(result)[0]["text/html"])
    assert "Up <i>$1 to $2</i>" in page.text and "Keys: price" in page.text
    assert "strong" in page.tags and "i" not in page.tags


def test_nothing_is_imported_until_something_is_displayed():
    program = (
        "import sys; from graphtroupe import Agent, Session, build; build(Agent('a', 'b'));"
        "sys.exit('graphtroupe.display' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
