"""Seeded `Workflow` graphs whose outcome does not depend on which branch is faster."""

import itertools
import random
import zlib

from google.adk import Context, Event
from google.adk.workflow import DEFAULT_ROUTE, JoinNode, node

from tests.adk.agent_cases import agent
from tests.adk.differential import Case
from tests.adk.workflow_cases import flow, words


def digest(value):
    return zlib.crc32(repr(sorted(value.items()) if isinstance(value, dict) else value).encode())


def function(name, route=lambda runs, number: None):
    def run(ctx: Context, node_input):
        seen = ctx.state[name] = [
            *ctx.state.get(name, []),
            f"{ctx.node_path} {ctx.branch} {digest(node_input)}",
        ]
        return Event(output=f"{name}-{digest(node_input)}", route=route(len(seen), digest(node_input)))

    return node(run, name=name)


def random_workflow(seed):
    agents = []

    def project():
        chance, names = random.Random(seed), (f"n{number}" for number in itertools.count())

        def grow(depth, edges):
            """Adds a part with one way in and one way out, and gives those two nodes."""
            kinds = ["chain", "fork", "switch", "cycle", "nested"] if depth else ["function", "agent"]
            kind, name = chance.choice(kinds), next(names)
            if kind == "agent":
                agents.append(name)
                made = node(agent(name, output_key=name))
            elif kind == "nested":
                inside = []
                first, _ = grow(depth - 1, inside)
                made = flow(("START", first), *inside, name=name)
            else:
                made = function(name)
            if kind in ("function", "agent", "nested"):
                return made, made
            parts = [grow(chance.randrange(depth), edges) for _ in range(chance.randint(2, 3))]
            end = function(next(names))
            if kind == "fork":
                join = JoinNode(name=next(names))
                edges += [edge for first, last in parts for edge in ((made, first), (last, join))]
                edges.append((join, end))
            elif kind == "switch":
                made = function(name, lambda runs, number: number % 3)
                edges.append((made, {i or DEFAULT_ROUTE: first for i, (first, _) in enumerate(parts)}))
                edges += [(last, end) for _, last in parts]
            else:
                edges += [
                    (before[1], after[0]) for before, after in itertools.pairwise([(made, made), *parts])
                ]
                gate = function(next(names), lambda runs, number: bool(runs % 2) and kind == "cycle")
                edges += [(parts[-1][1], gate), (gate, {True: made, False: end})]
            return made, end

        edges = []
        first, _ = grow(4, edges)
        return flow(("START", words, first), *edges)

    project()
    script = dict.fromkeys(agents, lambda request: f"said {digest(str(request.messages[-1].text))}")
    return Case(project, script, ordered=False)


def random_tangle(seed):
    """Any edges that lead forward, so that a node may be triggered many times, also while it is busy."""

    def project():
        chance, names = random.Random(seed), (f"n{number}" for number in itertools.count())

        def counter(name, route):
            def run(ctx: Context):
                ctx.state[name] = ctx.state.get(name, 0) + 1
                return Event(route=route)

            return node(run, name=name)

        def grow(depth):
            name, nodes, edges = next(names), [], []
            for _ in range(chance.randint(3, 5)):
                is_nested = depth and chance.random() < 0.3
                made = grow(depth - 1) if is_nested else counter(next(names), chance.randrange(2))
                for source in chance.sample(["START", *nodes], min(len(nodes) + 1, chance.randint(1, 3))):
                    route = None if source == "START" else chance.choice([None, None, 0, 1, DEFAULT_ROUTE])
                    edges.append((source, made if route is None else {route: made}))
                nodes.append(made)
            return flow(*edges, name=name, max_concurrency=chance.choice([None, 1, 2]))

        return grow(1)

    return Case(project, {}, ("first",))
