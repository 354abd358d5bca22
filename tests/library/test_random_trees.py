"""Whatever `build` accepts runs as a small reference interpreter says it should."""

import collections
import itertools
import random
import re
import warnings

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from graphtroupe import (
    Agent,
    Ask,
    Block,
    Context,
    ForEach,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    WiringError,
    ask_user,
    build,
    exit_loop,
)
from graphtroupe.errors import WiringWarning
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import EXIT, said, transfer

KEYS = ["k0", "k1", "k-2", "k3", "k4", "k5"]
INITIAL, KEPT = {"k4": "i", "k5": "i"}, ["k5"]
KINDS = ["sequence", "parallel", "loop", "loop", "each", "switch", "supervisor", "caller"]
TREES_PER_SEED = 12


def dice(name, context):
    """Chance for plain code. It turns on every key that the code can see."""
    return random.Random(f"{name} {[context.keys.get(key) for key in KEYS]}")


def code(name, key, may_exit, may_unset=False):
    """A hook or a step, which adds to a key or unsets it, and may leave its loop."""

    def add(context: Context, *_):
        if may_unset and key in context.keys:
            context.set(key, None)
        elif key:
            context.set(key, f"{context.keys.get(key, '')}+{name}"[-30:])

    def add_and_exit(context: Context, *_):
        add(context)
        if dice(name, context).random() < 0.4:
            context.exit_loop()

    return add_and_exit if may_exit else add


def writing_tool(key):
    def put(word: str, context: Context) -> str:
        context.set(key, f"{context.keys.get(key, '')}+{word}"[-30:])
        return "Put."

    return Tool(put, writes={key: str})


def stop(context: Context) -> str:
    context.exit_loop()
    return "Stopping."


def random_tree(rng):
    names = (f"b{n}" for n in itertools.count())
    written = []

    def writes(name):
        written.append((key := rng.choice(KEYS), name))
        return key

    def template():
        reads = rng.sample(written, min(len(written), rng.randint(0, 2)))
        return "".join(f"<{{{key}{rng.choice(['', '?'])}}}>" for key, _ in reads)

    def hooks(name, in_loop, *points):
        if rng.random() > 0.25:
            return None
        key = writes(name)
        chosen = rng.sample(points, rng.randint(1, len(points)))
        unsets = key not in INITIAL and rng.random() < 0.5
        functions = {at: code(name + at[0], key, in_loop, unsets) for at in chosen}
        return Hooks(**functions, writes={key: str | None if unsets else str})

    def block(depth, in_loop):
        name, about = next(names), {"description": "A block."}
        kind = rng.choice(KINDS if depth else ["agent"] * 4 + ["ask"] + ["step", "stop"] * in_loop)
        if kind in ("sequence", "parallel", "loop", "each", "switch"):
            about["hooks"] = hooks(name, in_loop, "before_agent", "after_agent")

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
            case "switch":
                return switch(name, members, about)
            case "ask":
                return Ask(name, f"Q:{name}:{template()}", output_key=writes(name), **about)
            case "step":
                return Step(name, code(name, None, may_exit=True), **about)
            case "stop":
                return Step(name, exit_loop, **about)
        about["hooks"] = hooks(name, in_loop, "before_agent")
        instruction = template()
        key = writes(name) if rng.random() < 0.8 else None
        tools = [tool for tool in (exit_loop, stop) if in_loop and rng.random() < 0.3]
        tools += [ask_user] if rng.random() < 0.15 else []
        tools += [writing_tool(writes(name))] if rng.random() < 0.35 else []
        tools += [block_tool(depth - 1)] if kind == "caller" else []
        sub_agents = members() if kind == "supervisor" else []
        reach = rng.choice([("parent", "peers"), ("parent",), ("peers",), ()])
        return Agent(
            name, instruction, tools=tools, sub_agents=sub_agents, output_key=key, transfer_to=reach, **about
        )

    def switch(name, members, about):
        def pick(context: Context):
            return dice(name, context).randrange(4)

        on, values = pick, [0, 1, 2]
        if written and rng.random() < 0.6:
            on, writer = rng.choice(written)
            values = [f"{writer}#1", f"{writer}#2", *[None] * rng.randint(0, 1)]
        blocks = members()
        ways = [*blocks, *rng.choices([*blocks, None], k=len(values) + 1 - len(blocks))]
        rng.shuffle(ways)
        return Switch(name, on=on, cases=dict(zip(values, ways[1:], strict=True)), default=ways[0], **about)

    def block_tool(depth):
        outside = list(written)
        inner = block(depth, in_loop=False)
        reads, hands_up = (
            {key for key, _ in part if rng.random() < 0.5} for part in (outside, written[len(outside) :])
        )
        return Tool(inner, reads=sorted(reads), writes=sorted(hands_up))

    return Sequential("root", [block(rng.randint(1, 3), in_loop=False) for _ in range(rng.randint(2, 3))])


class Director:
    """Decides each reply from the agent's name and how often it was asked, so order does not matter."""

    def __init__(self, seed, root):
        self.seed, self.asked, self.parents = seed, collections.defaultdict(list), {}
        self.agents = {}
        self._index(root)

    def _index(self, block):
        inner = [*getattr(block, "blocks", ()), *getattr(block, "sub_agents", ())]
        inner += [tool.tool for tool in block_tools(block)]
        inner += [block.body] if isinstance(block, ForEach) else []
        inner += filter(None, [*block.cases.values(), block.default]) if isinstance(block, Switch) else []
        for child in inner:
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
        options += [("block", tool) for tool in block_tools(agent)]
        options += [("question", f"Q:{agent.name}-user:")] if ask_user in agent.tools else []
        # Each is one reply's calls.
        puts = [(tool.tool, {"word": word}) for tool in function_tools(agent) for word in (f"x{count}", "y")]
        options += [("calls", puts[:1]), ("calls", puts)] if puts else []
        options += [("calls", [*puts, (stop, {})])] if stop in agent.tools else []
        return random.Random(f"{self.seed} {agent.name} {count}").choice(options)

    def reply(self, request):
        match self.decide(self.agents[request.agent], request.system.partition("\n")[2]):
            case "transfer", target:
                return transfer(target.name)
            case "block", tool:
                return call(tool.tool.name, request="Do it")
            case "calls", calls:
                return [call(function.__name__, **arguments) for function, arguments in calls]
            case "question", text:
                return call("ask_user", question=text)
            case "exit", text:
                return [text, EXIT] if text else EXIT
            case _, text:
                return text

    def answer(self, question):
        """What the user says."""
        name = question.split(":")[1]
        self.asked[name].append(question)
        return f"{name}#{len(self.asked[name])}"


def block_tools(block):
    return [tool for tool in getattr(block, "tools", ()) if isinstance(getattr(tool, "tool", None), Block)]


def function_tools(agent):
    return [tool for tool in agent.tools if isinstance(tool, Tool) and tool not in block_tools(agent)]


def only_set(keys):
    """The interpreter holds None for a key that was unset."""
    return {key: value for key, value in keys.items() if value is not None}


class PlainContext:
    """All that a `Context` does here, on a dict."""

    def __init__(self, keys):
        self._keys, self.exits = keys, False

    @property
    def keys(self):
        return only_set(self._keys)

    def set(self, key, value):
        self._keys[key] = value

    def exit_loop(self):
        self.exits = True


def exits_after(function, keys, **arguments):
    """Runs a tool, a hook or a step, and says whether it left its loop."""
    context = PlainContext(keys)
    if function:
        function(context=context, **arguments)
    return context.exits


def filled(template, keys):
    keys = only_set(keys)
    return re.sub(r"\{(.*?)(\?)?\}", lambda m: keys.get(m[1], "") if m[2] else keys[m[1]], template)


def interpret(director, block, keys, answers, active):
    """Runs a block, and says whether it left its loop. A missing key raises KeyError."""
    if block.name in active:
        return interpret(director, active[block.name], keys, answers, active)
    hooks = getattr(block, "hooks", None) or Hooks()
    if exits_after(hooks.before_agent, keys):
        return True
    exits = interpret_work(director, block, keys, answers, active)
    return exits_after(hooks.after_agent, keys) or exits


def interpret_work(director, block, keys, answers, active):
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
                changed = {key: value for key, value in own.items() if before.get(key, ...) is not value}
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
        case Switch():
            if callable(block.on):
                value = block.on(PlainContext(keys))
            else:
                value = keys.get(block.on) if None in block.cases else only_set(keys)[block.on]
            chosen = block.cases.get(value, block.default)
            return chosen is not None and inner(chosen)
        case Ask():
            keys[block.output_key] = director.answer(filled(block.question, keys))
            return False
        case Step():
            return block.run is exit_loop or exits_after(block.run, keys)
    while True:
        match director.decide(block, filled(block.instruction, keys)):
            case "block", tool:
                own = {key: keys[key] for key in tool.reads if key in only_set(keys)}
                interpret(director, tool.tool, own, [], {})
                keys.update({key: own[key] for key in tool.writes if key in own})
            case "calls", calls:
                if sum(exits_after(function, keys, **arguments) for function, arguments in calls):
                    return True
            case "question", text:
                director.answer(text)
            case "transfer", target:
                parent = director.parents.get(block.name)
                supervisor = target if target is parent else director.parents[target.name]
                active.pop(supervisor.name, None)
                if target is not supervisor and "parent" in getattr(target, "transfer_to", ()):
                    active[supervisor.name] = target
                return inner(target)
            case action, text:
                answers.extend([(block.name, text)] if text else [])
                keys.update({block.output_key: text} if text and block.output_key else {})
                return action == "exit"


def accepted_trees(rng):
    options = {"inputs": {"pair": list[int]}, "initial": INITIAL, "keep": KEPT}
    while True:
        root = random_tree(rng)
        try:
            with warnings.catch_warnings(action="ignore", category=WiringWarning):
                graph = build(root, **options, checkpointer=InMemorySaver())
        except WiringError:
            continue
        yield root, graph


def by_invoke(graph, model, director):
    """A way to run a turn, which gives its keys and the history. All open questions are answered at once."""

    def turn(text):
        given = {"messages": text, "pair": [1, 2]}
        while True:
            state = graph.invoke(given, {"configurable": {"thread_id": "t"}}, context={"model": model})
            if not (waiting := state.get("__interrupt__")):
                return state
            given = Command(resume={each.id: director.answer(each.value["question"]) for each in waiting})

    return turn


def by_session(graph, model, director):
    session = Session(graph, model=model)

    def turn(text):
        result = session.send(text, inputs={"pair": [1, 2]})
        while result.status == "paused":
            result = session.send(director.answer(result.question))
        assert result.status == "done", result.error
        return {**result.state, "messages": session.history()}

    return turn


@pytest.mark.parametrize("seed", range(8))
def test_an_accepted_tree_runs_as_predicted_twice_on_one_thread(seed, monkeypatch):
    for limit in ("MODEL_CALLS", "TRANSFERS", "TOOL_ROUNDS"):
        monkeypatch.setenv(f"GRAPHTROUPE_MAX_{limit}", "1000")
    for root, graph in itertools.islice(accepted_trees(random.Random(seed)), TREES_PER_SEED):
        expected, actual = Director(seed, root), Director(seed, root)
        model = ScriptedModel(dict.fromkeys(actual.agents, actual.reply))
        turn = (by_session if seed % 4 == 0 else by_invoke)(graph, model, actual)
        answers, active, keys = [], {}, INITIAL
        for text in ("One", "Two"):
            keys = {"pair": [1, 2], **INITIAL, **{key: keys[key] for key in KEPT}}
            interpret(expected, root, keys, answers, active)
            state = turn(text)
            assert actual.asked == expected.asked
            spoken = [(name, text) for name, text in said(state) if not text.startswith("Q:")]
            assert [answer for answer in spoken if answer[0] in actual.agents] == answers
            assert {key: value for key, value in state.items() if key != "messages"} == only_set(keys)
