import functools

import pytest
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, exit_loop
from google.adk.workflow import DEFAULT_ROUTE, Workflow

from graphtroupe.adk.lint import lint

KEY = "cart"


def agent(name, instruction="", key=None, **options):
    return LlmAgent(name=name, instruction=instruction, output_key=key, **options)


def sequence(*agents):
    return SequentialAgent(name="team", sub_agents=list(agents))


def found(project):
    return [("proved" if it.proved else "guess", str(it.problem)) for it in lint(project)]


def only(project, certainty, text):
    [(given, message)] = found(project)
    assert given == certainty
    assert text in message


def by_subscript(tool_context):
    tool_context.state["cart"] = []


def by_constant(tool_context):
    kept = tool_context.state
    kept[KEY] += ["tea"]


def by_update(tool_context):
    tool_context.state.update({"cart": []}, total=0)


def by_setdefault(tool_context):
    tool_context.state.setdefault("cart", [])


def by_pattern(letter: str, tool_context):
    tool_context.state[f"car{letter}"] = []


def by_helper(tool_context):
    by_subscript(tool_context)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def elsewhere(tool_context):
    tool_context.state["other"] = tool_context.state["cart"]


def anywhere(key: str, tool_context):
    tool_context.state[key] = 1


def stateless(city: str):
    return city


class Filler(BaseAgent):
    key: str

    async def _run_async_impl(self, ctx):
        yield Event(author=self.name, actions=EventActions(state_delta={self.key: []}, escalate=True))


@pytest.mark.parametrize(
    "tool", [by_subscript, by_constant, by_update, by_setdefault, by_pattern, by_helper, logged(by_update)]
)
def test_a_tools_write_is_seen(tool):
    assert found(sequence(agent("seller", tools=[tool]), agent("till", "{cart}"))) == []


def test_writes_of_callbacks_plugins_and_custom_agents_are_seen():
    class Plugin(BasePlugin):
        async def before_agent_callback(self, *, agent, callback_context):
            callback_context.state["day"] = 1

    till = agent(
        "till", "{cart} {day} {tax}", before_agent_callback=lambda context: context.state.update(tax=1)
    )
    team = sequence(Filler(name="filler", key="cart"), till)
    assert found(App(name="shop", root_agent=team, plugins=[Plugin("days")])) == []


def test_a_misspelt_key_is_proved_only_where_no_code_could_write_it():
    def team(*tools):
        return sequence(agent("poet", key="poem", tools=list(tools)), agent("critic", "{peom}"))

    only(
        team(stateless),
        "proved",
        'critic: It reads {peom}, which nothing visibly writes. Did you mean "poem"?',
    )
    only(team(elsewhere), "guess", "{peom}")
    only(team(anywhere), "guess", "that poet's tool anywhere computes")


def test_only_what_adk_fills_in_is_a_key():
    assert found(agent("desk", 'Say {"a": 1}, {1st}, ${price} or {artifact.menu}.')) == []
    only(agent("desk", "{{ name }}"), "proved", "{name}")
    only(agent("desk", "{name?}"), "guess", "{name?}")
    only(agent("desk", "{user:name}"), "guess", "{user:name}")


def test_a_key_that_is_read_too_early():
    def pair(read="{poem}"):
        return [agent("critic", read), agent("poet", key="poem")]

    only(sequence(*pair()), "proved", "only poet writes it")
    only(LoopAgent(name="rounds", sub_agents=pair(), max_iterations=2), "proved", "only poet writes it")
    only(ParallelAgent(name="both", sub_agents=pair()), "guess", "only poet writes it")
    assert found(sequence(*pair("{poem?}"))) == []
    assert found(agent("boss", sub_agents=pair())) == []


def test_an_agent_that_may_first_run_in_a_later_turn_proves_nothing():
    boss = agent("boss", tools=[AgentTool(agent("critic", "{poem}"))])
    only(sequence(boss, agent("poet", key="poem")), "guess", "boss > critic")


def test_an_instruction_is_filled_in_before_the_agents_own_tools_run():
    only(agent("seller", "{cart}", tools=[by_subscript]), "proved", "only seller's tool by_subscript")


def test_parallel_writers():
    def both(other):
        return ParallelAgent(name="both", sub_agents=[agent("one", key="cart"), other])

    only(both(agent("two", key="cart")), "proved", 'one and two both write "cart"')
    only(both(agent("two", tools=[by_subscript])), "guess", "two's tool by_subscript")
    assert found(both(agent("two", key="total"))) == []


def test_loops_with_no_cap():
    def loop(member, **options):
        return LoopAgent(name="rounds", sub_agents=[member], **options)

    only(loop(agent("poet")), "proved", "nothing in it visibly ends it")
    only(loop(agent("poet", tools=[elsewhere])), "guess", "nothing in it visibly ends it")
    only(loop(agent("poet", tools=[exit_loop])), "guess", "until poet's tool exit_loop ends it")
    only(loop(Filler(name="filler", key="cart")), "guess", "until filler ends it")
    assert found(loop(agent("poet"), max_iterations=3)) == []


def test_a_workflows_keys():
    def fill():
        yield Event(state={"cart": []})

    def pay(cart, node_input, tip=0):
        return cart

    def flow(*edges):
        return Workflow(name="flow", edges=list(edges))

    assert found(flow(("START", fill, pay))) == []
    only(flow(("START", pay, fill)), "proved", 'pay: It takes the key "cart"')
    only(flow(("START", (agent("one", key="k"), agent("two", key="k")))), "proved", "in parallel")
    assert found(flow(("START", fill, {"a": agent("one", key="k"), "b": agent("two", key="k")}))) == []


def test_a_workflows_cycles():
    def judge():
        return Event(route="again")

    def count(rounds=0):
        return Event(route="done" if rounds >= 3 else "again", state={"rounds": rounds + 1})

    def flow(router, again, **others):
        poet = agent("poet")
        return Workflow(name="flow", edges=[("START", poet, router), (router, {again: poet, **others})])

    only(flow(judge, DEFAULT_ROUTE), "proved", "The cycle through poet, judge has no edge that leaves it")
    only(flow(judge, "again"), "guess", "no visible cap")
    only(flow(judge, "again", done=agent("end")), "guess", "no visible cap")
    assert found(flow(count, "again", done=agent("end"))) == []
