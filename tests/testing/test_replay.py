import asyncio
import datetime
import io
import itertools
import json
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from PIL import Image
from pydantic import BaseModel

from graphtroupe import (
    Agent,
    ForEach,
    Hooks,
    Parallel,
    Sequential,
    Session,
    Step,
    Tool,
    ask_model,
    build,
    call_tool,
)
from graphtroupe.errors import UsageError
from graphtroupe.models import call as calling
from graphtroupe.runtime import effects
from graphtroupe.testing import ReplayError, ScriptedModel, call, recording, replaying

KEY = "sk-test-0123456789abcdefghij"
NO_KEY = "gemini:any"  # A replay that looked this model up would fail.


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "run.json"


def outcome(result):
    return {**result.to_json(), "thread": None, "approvals": [(a.name, a.args) for a in result.approvals]}


def round_trip(tape, graph, script, talk=lambda session: [session.send("Hello")], before_replay=lambda: None):
    with recording(tape), ScriptedModel(script) as model:
        recorded = talk(Session(graph, model=model))
    before_replay()
    with replaying(tape):
        replayed = talk(Session(graph, model=NO_KEY))
    assert [outcome(result) for result in replayed] == [outcome(result) for result in recorded]
    return replayed


def counter():
    rolls = itertools.count(1)
    made = []

    def roll(sides: int = 6) -> int:
        """Roll a die."""
        made.append(next(rolls))
        return made[-1]

    return roll, made


def echo(request):
    return request.messages[-1].text


def test_a_chat_is_replayed_with_no_model_and_no_tool(tape):
    roll, made = counter()
    graph = build(Agent("dealer", "Roll.", tools=[roll]))
    script = {"dealer": [call("roll"), echo, ["Again.", call("roll")], echo]}
    results = round_trip(tape, graph, script, lambda session: [session.send("One"), session.send("Two")])
    assert [result.reply for result in results] == ["1", "2"]
    assert made == [1, 2]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_plain_invoke_is_covered(tape, asynchronous):
    roll, made = counter()
    graph = build(Agent("dealer", "Roll.", tools=[roll]))

    def invoke(model):
        given = ({"messages": "Go"},)
        if asynchronous:
            return asyncio.run(graph.ainvoke(*given, context={"model": model}))
        return graph.invoke(*given, context={"model": model})

    with recording(tape):
        invoke(ScriptedModel({"dealer": [call("roll"), echo]}))
    with replaying(tape):
        assert invoke(NO_KEY)["messages"][-1].text == "1"
    assert made == [1]


def test_a_later_date_changes_nothing(tape, monkeypatch):
    today = datetime.date.today().isoformat()
    [result] = round_trip(
        tape,
        build(Agent("a", "Today is {today}")),
        {"a": [lambda request: request.system[-10:]]},
        before_replay=lambda: monkeypatch.setattr(effects.Effects, "today", lambda _: "2099-01-01"),
    )
    assert result.reply == today


def test_branches_may_finish_in_another_order(tape):
    order, gates = ["left", "right"], {}

    def wait(context, request):
        if context.agent == order[1]:
            assert gates.setdefault(order[0], threading.Event()).wait(20)

    def release(context, answer):
        gates.setdefault(context.agent, threading.Event()).set()

    def swap():
        order.reverse()
        gates.clear()

    hooks = Hooks(before_model=wait, after_agent=release)
    graph = build(Parallel("both", [Agent(name, "Go.", output_key=name, hooks=hooks) for name in order]))
    [result] = round_trip(tape, graph, {"left": ["L"], "right": ["R"]}, before_replay=swap)
    assert result.state == {"left": "L", "right": "R"}


@pytest.mark.parametrize("reverse", [False, True])
def test_identical_requests_at_once_get_their_own_replies(tape, reverse):
    roll, _ = counter()

    def items() -> list[str]:
        return ["same"] * 4

    def worker(request):
        results = [message.text for message in request.messages if message.type == "tool"]
        return " ".join(results) or [call("roll"), call("roll")]

    each = ForEach(
        "each", Agent("worker", "{item}", tools=[roll]), over="items", output_key="all", concurrency=4
    )
    graph = build(Sequential("s", [Step("list", items, output_key="items"), each]))

    def reorder():
        data = json.loads(tape.read_text())
        data["exchanges"].sort(key=lambda exchange: exchange["place"], reverse=reverse)
        tape.write_text(json.dumps(data))

    [result] = round_trip(tape, graph, {"worker": worker}, before_replay=reorder)
    assert sorted(" ".join(result.state["all"]).split()) == list("12345678")


def test_bad_replies_are_counted_again_and_outages_are_not_waited_for(tape, monkeypatch):
    monkeypatch.setattr(calling, "FIRST_DELAY", 0)
    cut = AIMessage("Half", response_metadata={"finish_reason": "length"})
    [result] = round_trip(
        tape,
        build(Agent("a", "Go.")),
        {"a": [ConnectionError("down"), cut, "Whole."]},
        before_replay=lambda: monkeypatch.setattr(calling, "FIRST_DELAY", 3600),
    )
    assert (result.reply, result.usage["model_calls"]) == ("Whole.", 2)


@pytest.mark.parametrize("replies", [[ValueError("broken")], ["", "", ""]])
def test_a_failed_turn_fails_in_the_same_words(tape, replies):
    [result] = round_trip(tape, build(Agent("a", "Go.")), {"a": replies})
    assert result.status == "failed" and result.error.count('Agent "a"') == 1


def test_an_approval_pauses_again_and_the_tool_does_not_run(tape):
    roll, made = counter()
    graph = build(Agent("a", "Go.", tools=[Tool(roll, approval=True)]))

    def talk(session):
        return [session.send("Go"), session.resume(approve=True, args={"sides": 20})]

    paused, done = round_trip(tape, graph, {"a": [call("roll", sides=6), "Rolled."]}, talk)
    assert (paused.status, done.reply, made) == ("paused", "Rolled.", [1])


def test_an_interrupt_inside_a_tool_pauses_again(tape):
    def ask() -> str:
        """Ask twice."""
        return f"{interrupt('Sure?')} {interrupt('Really?')}"

    def talk(session):
        results = [session.send("Go")]
        for answer in ("yes", "truly"):
            results.append(session.resume(answers={results[-1].approvals[0].call: answer}))
        return results

    results = round_trip(tape, build(Agent("a", "Go.", tools=[ask])), {"a": [call("ask"), echo]}, talk)
    assert [result.status for result in results] == ["paused", "paused", "done"]
    assert results[-1].reply == "yes truly"


def test_a_toolset_is_not_opened(tape):
    @tool
    def double(number: int) -> int:
        """Double it."""
        return number * 2

    class Server:
        up = True

        def get_tools(self):
            assert self.up
            return [double]

    server = Server()
    graph = build(Agent("a", "Go.", tools=[Tool(server, approval=lambda number: number > 100)]))
    script = {"a": [call("double", number="x"), call("double", number=4), echo]}
    [result] = round_trip(tape, graph, script, before_replay=lambda: setattr(server, "up", False))
    assert result.reply == "8"


def test_a_hook_gets_the_tools_own_type_and_inner_model_calls_stay_inside(tape):
    class Quote(BaseModel):
        text: str

    def quote() -> Quote:
        """Find a quotation."""
        return Quote(text=ask_model("inner", "Quote.", "Anything").text)

    hooks = Hooks(after_tool=lambda context, name, args, result: result.text.upper())
    graph = build(Agent("a", "Go.", tools=[quote], hooks=hooks))
    with recording(tape):
        Session(graph, model=ScriptedModel({"a": [call("quote"), echo], "inner": ["hi"]})).send("Go")
    with replaying(tape):
        assert Session(graph).send("Go").reply == "HI"


def test_the_models_window_and_vision_are_remembered(tape, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_CONTEXT_TOKENS", "1500")
    monkeypatch.setenv("GRAPHTROUPE_VISION", "false")
    graph = build(
        Agent("a", lambda: "Go.", hooks=Hooks(after_agent=lambda c, answer: f"{answer} {c.vision}"))
    )

    def forget():
        monkeypatch.delenv("GRAPHTROUPE_CONTEXT_TOKENS")
        monkeypatch.delenv("GRAPHTROUPE_VISION")

    def talk(session):
        return [session.send(f"{number} " + "word " * 500) for number in range(4)]

    results = round_trip(tape, graph, {"a": lambda request: str(len(request.messages))}, talk, forget)
    count, vision = results[-1].reply.split()
    assert int(count) < 7 and vision == "False"


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (300, 300), colour).save(file, "PNG")
    return [("picture.png", file.getvalue())]


def test_an_image_is_compared_but_not_stored(tape):
    graph = build(Agent("a", "Look."))
    round_trip(tape, graph, {"a": ["Red."]}, lambda session: [session.send("What?", attachments=png("red"))])
    assert len(tape.read_text()) < 1000
    with pytest.raises(ReplayError, match=r"\+images: .picture.png sha256"), replaying(tape):
        Session(graph).send("What?", attachments=png("blue"))


def test_a_changed_request_shows_the_agent_and_a_diff(tape):
    round_trip(tape, build(Agent("poet", "Be brief.\nRhyme.")), {"poet": ["A poem."]})
    with pytest.raises(ReplayError) as raised, replaying(tape):
        result = Session(build(Agent("poet", "Be long.\nRhyme."))).send("Hello")
        assert result.reply == "A poem."
    assert result.status == "failed" and result.error == str(raised.value)
    assert '"poet"' in result.error and "\n-Be brief.\n+Be long.\n Rhyme." in result.error


def test_a_change_is_not_hidden_by_an_optional_branch(tape):
    def team(instruction):
        return build(Parallel("p", [Agent("a", "Go."), Agent("b", instruction)], optional=["b"]))

    round_trip(tape, team("Old."), {"a": ["A"], "b": ["B"]})
    with pytest.raises(ReplayError, match=r"\+New\."), replaying(tape):
        Session(team("New.")).send("Hello")


def test_missing_and_extra_calls_fail(tape):
    a, b, c = (Agent(name, "Go.") for name in "abc")
    round_trip(tape, build(Sequential("s", [a, b])), {"a": ["A"], "b": ["B"]})
    with pytest.raises(ReplayError, match=r'only 1 of the 2 calls.*model call of "b"'), replaying(tape):
        Session(build(a)).send("Hello")
    with pytest.raises(ReplayError, match='"c" made a model call that is not in'), replaying(tape):
        Session(build(Sequential("s", [a, b, c]))).send("Hello")


def test_keys_stay_out_of_the_file_and_are_not_needed_again(tape, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def leak() -> dict:
        """Show the settings."""
        return {KEY: f"Bearer {KEY}"}

    graph = build(Agent("a", f"Use {KEY} well.", tools=[leak]))
    with recording(tape):
        Session(graph, model=ScriptedModel({"a": [call("leak"), "Done."]})).send("Hello")
    assert KEY not in tape.read_text()
    monkeypatch.delenv("OPENAI_API_KEY")
    with replaying(tape):
        assert Session(graph).send("Hello").reply == "Done."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_is_readable_and_survives_an_editor(tape, encoding):
    def resave():
        text = tape.read_text(encoding="utf-8")
        assert '"text": "你好"' in text and json.loads(text)["version"] == 2
        tape.write_bytes(text.replace("\n", "\r\n").encode(encoding))

    round_trip(tape, build(Agent("a", "Go.")), {"a": ["你好"]}, before_replay=resave)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "There is no recording"),
        ('{"format": "graphtroupe-recording", "vers', "damaged"),
        ("[]", "not a recording"),
        ('{"format": "graphtroupe-recording", "version": 3}', "version 3"),
        ('{"format": "graphtroupe-recording", "version": 1, "today": "", "exchanges": [{}]}', "exchanges.0"),
    ],
)
def test_a_bad_file_is_named(tape, text, words):
    if text is not None:
        tape.write_text(text)
    with pytest.raises(UsageError, match=words), replaying(tape):
        pytest.fail("The block must not run.")


def test_recording_destroys_nothing(tape, tmp_path):
    other = tmp_path / "agent.py"
    other.write_text("graph = 1")
    for path, words in (
        (other, "not a recording"),
        (other / "run.json", "Cannot write"),
        (tmp_path, "Cannot"),
    ):
        with pytest.raises(UsageError, match=words), recording(path):
            pytest.fail("The block must not run.")
    graph = build(Agent("a", "Go."))
    round_trip(tape, graph, {"a": ["A"]})
    before = tape.read_text()
    with pytest.raises(UsageError, match="GOOGLE_API_KEY"), recording(tape):
        Session(graph, model=NO_KEY).send("Hello")
    assert (tape.read_text(), other.read_text()) == (before, "graph = 1")


def thinned() -> set[int]:
    """A set that lists its items in another order when it is made anew, as texts do in a new process."""
    numbers = set(range(100))
    for number in numbers - {1, 8}:
        numbers.remove(number)
    return numbers


def lazy() -> dict:
    """A result that can be read only once."""
    return {"squares": (number**2 for number in range(3))}


def grouped() -> dict:
    """Counts by a category that may be missing."""
    return {None: 2}


@pytest.mark.parametrize("function", [thinned, lazy, grouped])
def test_the_model_is_told_the_same_result_in_a_plain_run_a_recording_and_a_replay(tape, function):
    graph, script = build(Agent("a", "Go.", tools=[function])), {"a": [call(function.__name__), echo]}
    plain = Session(graph, model=ScriptedModel(script)).send("Hello")
    [replayed] = round_trip(tape, graph, script)
    assert (replayed.status, replayed.reply) == ("done", plain.reply)


def test_a_run_that_no_model_answers_keeps_the_earlier_recording(tape):
    graph = build(Agent("a", "Go."))
    round_trip(tape, graph, {"a": ["Hi."]})
    with recording(tape):
        assert Session(graph, model=ScriptedModel({"a": [ValueError("Wrong key.")]})).send("Hello").error
    with replaying(tape):
        assert Session(graph, model=NO_KEY).send("Hello").reply == "Hi."


def test_the_diff_is_not_buried_under_langgraphs_frames(tape):
    round_trip(tape, build(Agent("a", "Go.")), {"a": ["Hi."]})
    with pytest.raises(ReplayError, match=r"\+Stop") as raised, replaying(tape):
        build(Agent("a", "Stop.")).invoke({"messages": "Hello"})
    assert [entry.name for entry in raised.traceback if "langgraph" in entry.path.parts] == []


def _asks_then_pays():
    def pay(amount: int) -> str:
        return "paid"

    def work():
        plan = ask_model("clerk", "Plan.", "Go.").text
        return f"{plan} {call_tool('clerk', Tool(pay, approval=True), {'amount': 1})}"

    return Step("work", work)


def test_a_reply_from_before_a_pause_is_not_paid_for_again_while_recording(tape):
    def talk(session):
        return [session.send("Hello"), session.resume(approve=True)]

    _, resumed = round_trip(tape, build(_asks_then_pays()), {"clerk": ["Plan."]}, talk)
    assert (resumed.reply, resumed.usage["model_calls"]) == ("Plan. paid", 1)

    graph, config = (
        build(_asks_then_pays(), checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "t"}},
    )
    with replaying(tape):  # Plain `invoke` has no receipts, so it asks twice.
        graph.invoke({"messages": ["Hello"]}, config)
        assert graph.invoke(Command(resume=True), config)["messages"][-1].text == "Plan. paid"


def test_a_replay_gives_the_second_reply_where_the_recorded_run_asked_again(tape):
    graph, config = (
        build(_asks_then_pays(), checkpointer=InMemorySaver()),
        {"configurable": {"thread_id": "t"}},
    )
    with recording(tape), ScriptedModel({"clerk": ["First.", "Second."]}) as model:
        graph.invoke({"messages": ["Hello"]}, config, context={"model": model})
        graph.invoke(Command(resume=True), config, context={"model": model})
    with replaying(tape):
        session = Session(build(_asks_then_pays()), model=NO_KEY)
        session.send("Hello")
        assert session.resume(approve=True).reply == "Second. paid"
