"""Whatever `build` accepts runs as a small reference interpreter says it should."""

import collections
import itertools
import random
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, ForEach, Loop, Parallel, Sequential, WiringError, build, exit_loop
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import EXIT, said, transfer

KEYS = ["k0", "k1", "k-2", "k3", "k4", "k5"]
TREES_PER_SEED = 15


def random_tree(rng):
    names = (f"b{n}" for n in itertools.count())
    written = []

    def block(depth, in_loop):
        name, about = next(names), {"description": "A block."}
        kind = (
            rng.choice(["agent", "sequence", "parallel", "loop", "each", "supervisor", "caller"])
            if depth
            else "agent"
        )

        def members(looped=in_loop):
            return [block(rng.randrange(depth), looped) for _ in range(rng.randint(1, 3))]

        match kind:
            case "sequence":
                return Sequential(name, members(), **about)
            case "parallel":
                return Parallel(name, members(), **about)
            case "loop":
                return Loop(name, members(looped=True), max_iterations=rng.randint(1, 3), **about)
            case "each":
                return ForEach(name, block(depth - 1, in_loop), over="pair", item=f"{name}_item", **about)
        reads = rng.sample(written, min(len(written), rng.randint(0, 2)))
        instruction = "".join(f"<{{{key}{rng.choice(['', '?'])}}}>" for key in reads)
        key = rng.choice([*KEYS, None])
        written.extend([key] if key else [])
        tools = [exit_loop] if in_loop and rng.random() < 0.4 else []
        tools += [block(depth - 1, in_loop=False)] if kind == "caller" else []
        sub_agents = members() if kind == "supervisor" else []
        reach = rng.choice([("parent", "peers"), ("parent",), ("peers",), ()])
        return Agent(
            name, instruction, tools=tools, sub_agents=sub_agents, output_key=key, transfer_to=reach, **about
        )

    return Sequential("root", [block(3, in_loop=False) for _ in range(rng.randint(1, 2))])


class Director:
    """Decides each reply from the agent's name and how often it was asked, so order does not matter."""

    def __init__(self, seed, root):
        self.seed, self.asked, self.parents = seed, collections.defaultdict(list), {}
        self.agents = {}
        self._index(root)

    def _index(self, block):
        inner = [*getattr(block, "blocks", ()), *getattr(block, "sub_agents", ()), *tool_blocks(block)]
        for child in [*inner, *([block.body] if isinstance(block, ForEach) else [])]:
            self._index(child)
        if isinstance(block, Agent):
            self.agents[block.name] = block
            self.parents.update({child.name: block for child in block.sub_agents})

    def targets(self, agent):
        parent = self.parents.get(agent.name)
        up = [parent] if parent and "parent" in agent.transfer_to else []
        peers = (
            [peer for peer in parent.sub_agents if peer is not agent]
            if parent and "peers" in agent.transfer_to
            else []
        )
        return [*agent.sub_agents, *up, *peers]

    def decide(self, agent, instruction):
        self.asked[agent.name].append(instruction)
        count = len(self.asked[agent.name])
        options = [("answer", f"{agent.name}#{count}")] * 2
        options += [("exit", None), ("exit", f"{agent.name}#{count}")] if exit_loop in agent.tools else []
        options += [("transfer", target) for target in self.targets(agent)]
        options += [("tool", block) for block in tool_blocks(agent)]
        return random.Random(f"{self.seed} {agent.name} {count}").choice(options)

    def reply(self, request):
        match self.decide(self.agents[request.agent], request.system.partition("\n")[2]):
            case "transfer", target:
                return transfer(target.name)
            case "tool", block:
                return call(block.name, request="Do it")
            case "exit", text:
                return [text, EXIT] if text else EXIT
            case _, text:
                return text


def tool_blocks(block):
    return [tool for tool in getattr(block, "tools", ()) if tool is not exit_loop]


def interpret(director, block, keys, answers, active):
    """Runs a block, and says whether it called `exit_loop`. A missing key raises KeyError."""

    def inner(child, keys=keys, active=active):
        return interpret(director, child, keys, answers, active)

    match block:
        case Sequential():
            return any(inner(child) for child in block.blocks)
        case Parallel():
            before, exits, writers = dict(keys), [], collections.Counter()
            for child in block.blocks:
                own = dict(before)
                exits.append(inner(child, own))
                changed = {key: value for key, value in own.items() if before.get(key) is not value}
                writers.update(changed.keys())
                keys.update(changed)
            assert max(writers.values(), default=1) == 1
            return any(exits)
        case Loop():
            for number in range(1, block.max_iterations + 1):  # noqa: B007
                if exited := any(inner(child) for child in block.blocks):
                    break
            keys[block.name] = {"outcome": "exited" if exited else "exhausted", "iterations": number}
            return False
        case ForEach():
            return any(inner(block.body, dict(keys), dict(active)) for _ in keys["pair"])
    if block.name in active:
        return inner(active[block.name])
    while True:
        instruction = re.sub(
            r"\{(.*?)(\?)?\}", lambda m: keys.get(m[1], "") if m[2] else keys[m[1]], block.instruction
        )
        action, detail = director.decide(block, instruction)
        if action == "tool":
            interpret(director, detail, {}, [], {})
        elif action == "transfer":
            supervisor = (
                detail if detail is director.parents.get(block.name) else director.parents[detail.name]
            )
            active.pop(supervisor.name, None)
            if detail is not supervisor and "parent" in getattr(detail, "transfer_to", ()):
                active[supervisor.name] = detail
            return inner(detail)
        else:
            answers.extend([(block.name, detail)] if detail else [])
            keys.update({block.output_key: detail} if detail and block.output_key else {})
            return action == "exit"


def accepted_trees(rng):
    while True:
        root = random_tree(rng)
        try:
            yield root, build(root, inputs={"pair": list[int]}, checkpointer=InMemorySaver())
        except WiringError:
            continue


@pytest.mark.parametrize("seed", range(8))
def test_an_accepted_tree_runs_as_predicted_twice_on_one_thread(seed, monkeypatch):
    for limit in ("MODEL_CALLS", "TRANSFERS", "TOOL_ROUNDS"):
        monkeypatch.setenv(f"GRAPHTROUPE_MAX_{limit}", "1000")
    for root, graph in itertools.islice(accepted_trees(random.Random(seed)), TREES_PER_SEED):
        expected, actual = Director(seed, root), Director(seed, root)
        model = ScriptedModel(dict.fromkeys(actual.agents, actual.reply))
        answers, active = [], {}
        for text in ("One", "Two"):
            keys = {"pair": [1, 2]}
            interpret(expected, root, keys, answers, active)
            given = {"messages": text, "pair": [1, 2]}
            state = graph.invoke(given, {"configurable": {"thread_id": "t"}}, context={"model": model})
            assert actual.asked == expected.asked
            assert [answer for answer in said(state) if answer[0] in actual.agents] == answers
            assert {key: value for key, value in state.items() if key != "messages"} == keys
