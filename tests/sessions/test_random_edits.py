"""Whatever is edited while a turn waits, a resume does the right work, or is refused and loses nothing."""

import collections
import copy
import itertools
import random
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from graphtroupe import (
    Agent,
    Ask,
    Context,
    ForEach,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    WiringError,
    build,
    exit_loop,
)
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.resuming.check import check_resume
from graphtroupe.testing import ScriptedModel, call
from tests.library.test_random_trees import Director, accepted_trees

TRIALS_PER_SEED = 12
NAMES = [f"b{n}" for n in range(80)]
EDITS = ["prompt", "append", "rename", "insert", "remove", "reorder", "move", "wrap", "regroup", "key"]
GROUPS = ("sequence", "parallel", "loop", "each", "switch", "once")
LEAVES = ["agent", "payer", "payer", "ask"]


def random_tree(rng, names, depth):
    """Plain data, so that it can be edited.

    A caller uses its block as a tool. "once" is a loop that a step ends in its first round. A switch has a
    case for each block, and goes by a name, which may be none of theirs.
    """
    kind = rng.choice([*GROUPS, "sequence", "switch", "caller", "supervisor"] if depth else LEAVES)
    count = 0 if not depth else 1 if kind in ("each", "caller", "supervisor") else 2
    inside = [random_tree(rng, names, rng.randrange(depth)) for _ in range(count)]
    name, value = next(names), rng.choice([None, *(child["name"] for child in inside * 2)])
    return {"kind": kind, "name": name, "case": name, "value": value, "inside": inside, "prompt": "Work."}


def walk(node):
    yield node
    for child in node["inside"]:
        yield from walk(child)


def edit(rng, root, names):
    """Changes the tree in place. Gives the kind of edit, and the old name of a block that it renamed."""
    nodes = list(walk(root))
    lists = [node["inside"] for node in nodes if node["kind"] in GROUPS and node["kind"] != "each"]
    node, members, fresh = rng.choice(nodes[1:]), rng.choice(lists), random_tree(rng, names, 0)
    agents = [each for each in nodes if each["kind"] not in GROUPS]
    how = rng.choice(EDITS)
    match how:
        case "prompt":
            rng.choice(agents)["prompt"] = "Work harder."
        case "append":
            root["inside"].append(fresh)
        case "rename":
            node["name"], old = fresh["name"], node["name"]
            return how, {node["name"]: old}
        case "insert":
            members.insert(rng.randint(0, len(members)), fresh)
        case "remove":
            members.pop(rng.randrange(len(members)))
        case "reorder":
            members.reverse()
        case "move":
            moved = members.pop(rng.randrange(len(members)))
            target = rng.choice([each for each in walk(root) if each["kind"] == "sequence"])["inside"]
            target.insert(rng.randint(0, len(target)), moved)
        case "wrap":
            node.update(
                fresh, kind=rng.choice(["sequence", "parallel"]), inside=[dict(node)], case=node["case"]
            )
        case "regroup" if node["kind"] in ("sequence", "parallel"):
            node["kind"] = "sequence" if node["kind"] == "parallel" else "parallel"
        case "key":
            rng.choice(agents)["key"] = "note"
            rng.choice(agents)["prompt"] = "Use {note}."
    return how, {}


def declare(node, pay):
    name, inside, about = node["name"], [declare(c, pay) for c in node["inside"]], {"description": "A block."}
    match node["kind"]:
        case "sequence":
            return Sequential(name, inside, **about)
        case "parallel":
            return Parallel(name, inside, **about)
        case "loop":
            return Loop(name, inside, max_iterations=2, **about)
        case "each":
            return ForEach(name, inside[0], over="pair", item=f"{name}_item", concurrency=2, **about)
        case "once":
            return Loop(name, [*inside, Step(f"{node['case']}-stop", exit_loop)], max_iterations=2, **about)
        case "switch":
            cases = {child["case"]: block for child, block in zip(node["inside"], inside, strict=True)}
            return Switch(name, on=lambda: node["value"], cases=cases, default=None, **about)
        case "ask":
            return Ask(name, f"{name}: {node['prompt']}", output_key=node.get("key"), **about)
    options = {
        "payer": {"tools": [Tool(pay, approval=True, writes={f"{node['case']}_paid": int})]},
        "caller": {"tools": inside},
        "supervisor": {"sub_agents": inside},
    }
    options = {**options.get(node["kind"], {}), "output_key": node.get("key"), "transfer_to": ()}
    return Agent(name, node["prompt"], **options, **about)


def work_of(node, times=1):
    """How often each agent or question ends its work in one whole turn."""
    own = collections.Counter({} if node["kind"] in GROUPS else {node["name"]: times})
    times *= 2 if node["kind"] in ("loop", "each") else 1
    chosen = [child for child in node["inside"] if node["kind"] != "switch" or child["case"] == node["value"]]
    return sum((work_of(child, times) for child in chosen), own)


class Trial:
    """One turn. `ended` counts the agents that end their work, and `paid` the approved calls that run."""

    def __init__(self, plain):
        self.saver, self.plain, self.session = InMemorySaver(), plain, None
        self.ended, self.asked, self.paid, self.questions = [], [], [], []
        self.model = ScriptedModel(dict.fromkeys(NAMES, self.reply))

    def reply(self, request):
        node = self.nodes[request.agent]
        if node["kind"] in ("payer", "caller") and request.messages[-1].type != "tool":
            if node["kind"] == "caller":
                return call(node["inside"][0]["name"], request="Do it")
            self.asked.append(request.agent)
            return call("pay")
        self.ended.append(request.agent)
        if node["kind"] == "supervisor":
            return call("transfer_to_agent", agent_name=node["inside"][0]["name"])
        return "Done."

    def use(self, tree):
        def pay(context: Context) -> str:
            """Pay."""
            self.paid.append(key := f"{self.nodes[context.agent]['case']}_paid")
            context.set(key, context.keys.get(key, 0) + 1)
            return "Paid."

        self.graph = build(declare(tree, pay), inputs={"pair": list[int]}, checkpointer=self.saver)
        self.nodes = {node["name"]: node for node in walk(tree)}
        self.session = Session(self.graph, self.session and self.session.thread, model=self.model)

    def go(self, *, start=False):
        """Starts the turn, or answers what waits. Says whether it has paused again."""
        if self.plain:
            given = {"messages": "Go", "pair": [1, 2]} if start else Command(resume=self.waiting)
            self.state = self.graph.invoke(
                given, {"configurable": {"thread_id": "t"}}, context={"model": self.model}
            )
            asked = {each.id: each.value.get("question") for each in self.state.get("__interrupt__", ())}
            self.waiting = {id: "Yes." if question else True for id, question in asked.items()}
            answered, self.questions = self.questions, list(filter(None, asked.values()))
        else:
            if start:
                result = self.session.send("Go", inputs={"pair": [1, 2]})
            else:
                result = self.session.send("Yes.") if self.questions else self.session.resume(approve=True)
            assert result.status in ("paused", "done"), result.error
            self.state, self.waiting = result.state, result.status == "paused"
            answered, self.questions = self.questions, [result.question] if result.question else []
        self.ended += [question.partition(":")[0] for question in answered]
        return bool(self.waiting)


def trials(rng):
    while True:
        names = iter(NAMES)
        blocks = [random_tree(rng, names, depth) for depth in rng.sample([0, 1, 2], 3)]
        old = {"kind": "sequence", "name": "root", "inside": blocks}
        new = copy.deepcopy(old)
        how, renamed = edit(rng, new, names)
        trial = Trial(plain=rng.random() < 0.5)
        try:
            trial.use(new)
            trial.use(old)
        except WiringError:
            continue
        if new != old and trial.go(start=True) and all(trial.go() for _ in range(rng.randrange(3))):
            yield trial, old, new, how, renamed


@pytest.mark.parametrize("seed", range(5))
def test_a_resume_after_an_edit_does_the_right_work_or_is_refused(seed):
    resumed = 0
    for trial, old, new, how, renamed in itertools.islice(trials(random.Random(seed)), TRIALS_PER_SEED):
        before, calls = collections.Counter(trial.ended), (len(trial.model.requests), len(trial.paid))
        trial.use(new)
        try:
            paused, tree = trial.go(), new
            resumed += 1
        except UsageError as error:
            assert how not in ("prompt", "append"), error
            assert any(f'"{name}' in str(error) for name in NAMES), error
            assert (len(trial.model.requests), len(trial.paid)) == calls
            trial.use(old)
            paused, tree = True, old
        while paused:
            paused = trial.go()

        assert len(trial.paid) == len(trial.asked), (how, old, new)
        for key in trial.state.keys() & trial.paid:  # Those of items and tools are private.
            assert trial.state[key] == trial.paid.count(key), (key, how, old, new)
        ended, was = collections.Counter(trial.ended), work_of(old)
        # A block used as a tool is a tool's body: a call that has returned is not made again.
        callers = (node for node in walk(tree) if node["kind"] == "caller" and before[node["name"]])
        returned = {inner["name"] for node in callers for inner in walk(node["inside"][0])}
        for name, times in work_of(tree).items():
            if name in returned and how in ("insert", "move", "rename"):
                continue
            count = ended[name] + (ended[renamed[name]] if name in renamed else 0)
            # A block that joins a loop or a ForEach under way takes part in the passes that are left.
            if was.get(renamed.get(name, name)) == times and how != "move":
                assert count == times, (name, how, old, new)
            else:
                assert 1 <= count <= max(times, before[name] + times - 1), (name, how, old, new)
    assert resumed >= TRIALS_PER_SEED // 3


@pytest.mark.parametrize("seed", range(3))
def test_an_unedited_turn_is_never_refused_wherever_it_fails(seed, monkeypatch):
    """These trees also have keys, hooks, `exit_loop` and transfers in every direction."""
    for limit in ("MODEL_CALLS", "TRANSFERS", "TOOL_ROUNDS"):
        monkeypatch.setenv(f"GRAPHTROUPE_MAX_{limit}", "1000")
    for root, graph in itertools.islice(accepted_trees(random.Random(seed)), 4):
        director, calls = Director(seed, root), itertools.count()

        def reply(request, director=director, calls=calls):
            if (number := next(calls)) % 3 == 1 and number < 30:
                raise ModelError("Down.")
            return director.reply(request)

        session = Session(graph, model=ScriptedModel(dict.fromkeys(director.agents, reply)))
        for text in ("One", "Two"):
            result = session.send(text, inputs={"pair": [1, 2]})
            while result.question or (result.status == "failed" and "Down." in result.error):
                result = session.send("Yes.") if result.question else session.resume()
            assert result.status == "done", result.error


class Snapshots(InMemorySaver):
    """Keeps what a kill would leave just before each checkpoint: the step's writes, and no more."""

    def __init__(self):
        super().__init__()
        self.moments, self.lock = [], threading.Lock()

    def put(self, *arguments):
        with self.lock:
            self.moments.append(left := InMemorySaver())
            left.blobs.update(self.blobs)
            left.writes.update({task: dict(writes) for task, writes in list(self.writes.items())})
            left.storage["t"].update({place: dict(saved) for place, saved in list(self.storage["t"].items())})
            return super().put(*arguments)

    def put_writes(self, *arguments):
        with self.lock:
            super().put_writes(*arguments)


def test_an_unedited_turn_is_never_refused_wherever_it_is_killed():
    body = Loop("loop", [Agent("a", "{item}", output_key="k", tools=[exit_loop])], max_iterations=2)
    each = ForEach("each", body, over="pair", output_key="all")
    both = Parallel(
        "both", [Sequential("left", [each, Agent("b", "{all}")]), Agent("c", "C", output_key="j")]
    )
    caller = Agent("d", "{all} {j}", tools=[Agent("e", "E", description="Helps.")], output_key="m")
    again = ForEach("more", Agent("f", "{m}"), over="pair", item="other", output_key="n", concurrency=2)
    saver, root = Snapshots(), Sequential("root", [both, caller, again, Agent("g", "{n}")])
    graph = build(root, inputs={"pair": list[int]}, checkpointer=saver)
    script = {"a": ["One", call("exit_loop"), "One", "Two"], "d": [call("e", request="Go"), "Done."]}
    model = ScriptedModel(script | {name: lambda _: "Done." for name in "bcefg"})
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": "Go", "pair": [1, 2]}, config, context={"model": model}, durability="sync")
    assert len(saver.moments) > 30
    for left in saver.moments:
        assert check_resume(graph.copy({"checkpointer": left}), {"thread_id": "t"}) == []
