"""`reply_text()` gives the reply and nothing else, and the streaming forms of `resume`."""

import asyncio
import itertools
import random
import threading

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe import (
    Agent,
    Ask,
    Context,
    ForEach,
    History,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    ask_model,
    build,
)
from graphtroupe.errors import BusyError, ReplyWithdrawnError, UsageError
from graphtroupe.events import ModelFinished, ToolFinished, TurnEnded, TurnStarted
from graphtroupe.testing import ScriptedModel, call

KEY = "sk-a1b2c3d4e5f6"
WRITER = Agent("writer", "Write.")


class Chopping(ScriptedModel):
    """Streams a few characters at a time. At a ✂ the connection is lost."""

    size: int = 3

    def _stream(self, *arguments, **options):
        *words, last = super()._stream(*arguments, **options)
        text, cut, _ = "".join(word.text for word in words).partition("✂")
        for start in range(0, len(text), self.size):
            yield ChatGenerationChunk(message=AIMessageChunk(text[start : start + self.size]))
        if cut:
            raise ConnectionError("lost")
        yield last


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 0)


def session_of(root, size=3, hooks=None, **script):
    return Session(build(root, hooks=hooks), model=Chopping(script, size=size), api_key=KEY)


def read(stream, **options):
    """The pieces, and whether they were withdrawn."""
    pieces = []

    async def collect(opened):
        async for piece in opened.reply_text(**options):
            pieces.append(piece)

    try:
        if hasattr(stream, "__aiter__"):
            asyncio.run(collect(stream))
        else:
            pieces.extend(stream.reply_text(**options))
    except ReplyWithdrawnError:
        return pieces, True
    return pieces, False


def look() -> str:
    """Look something up."""
    return "PRIVATE result"


def two() -> list[int]:
    return [1, 2]


def pick() -> bool:
    return True


def aside(context: Context) -> None:
    ask_model(context.agent, "Check the message.", context.message)


LIVE = {
    "alone": WRITER,
    "last": Sequential("all", [Step("two", two, output_key="numbers"), WRITER]),
    "case": Switch("route", on=pick, cases={True: WRITER, False: None}),
    "inner graph": Step("outer", build(WRITER)),
    "before-hook": Agent("writer", "Write.", hooks=Hooks(before_agent=lambda context: None)),
}
HELD = {
    "tools": Agent("writer", "Write.", tools=[look]),
    "after_agent": Agent("writer", "Write.", hooks=Hooks(after_agent=lambda context, answer: None)),
    "after_model": Agent("writer", "Write.", hooks=Hooks(after_model=lambda context, reply: None)),
    "workflow's hook": Sequential("all", [WRITER], hooks=Hooks(after_agent=lambda context, answer: None)),
    "check after it": Sequential("all", [WRITER, Step("check", pick, output_key="ok")]),
    "loop": Loop("again", [WRITER], max_iterations=1),
}


@pytest.mark.parametrize("shape", [*LIVE, *HELD])
def test_text_is_live_only_where_nothing_can_come_after_it(shape):
    session = session_of((LIVE | HELD)[shape], writer="abcdefg")
    assert list(session.stream("Hi").reply_text()) == (["abc", "def", "g"] if shape in LIVE else ["abcdefg"])


def test_the_first_piece_comes_while_the_model_is_still_writing():
    heard = threading.Event()

    class Waiting(Chopping):
        def _stream(self, *arguments, **options):
            for chunk in super()._stream(*arguments, **options):
                yield chunk
                assert heard.wait(30)

    stream = Session(build(WRITER), model=Waiting({"writer": "abcdef"})).stream("Hi")
    pieces = stream.reply_text()
    assert next(pieces) == "abc"
    with pytest.raises(UsageError, match="no result yet"):
        stream.result  # noqa: B018
    heard.set()
    assert list(pieces) == ["def"] and stream.result.reply == "abcdef"


@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("<think>PRIVATE</think>\n\nHello there \n", "Hello there"),
        ("\n <think>\nPRIVATE</think><think>PRIVATE</think>Hello", "Hello"),
        ("Hello\n<think>PRIVATE</think>there", "Hello\nthere"),
        ("<think> tags end with </think> as a rule", "<think> tags end with </think> as a rule"),
        (f"The key is {KEY}, or sk-a1", "The key is [secret], or sk-a1"),
        (" 1 < 2 <th\n", " 1 < 2 <th\n"),
    ],
)
def test_thoughts_and_secrets_are_kept_out_wherever_the_pieces_break(text, reply, size):
    stream = session_of(WRITER, size, writer=text).stream("Hi")
    assert "".join(stream.reply_text()) == stream.result.reply == reply


def test_a_model_whose_thoughts_may_have_no_opening_tag_is_held_back():
    class Named(Chopping):
        model_name: str = "deepseek-r1"

    session = Session(build(WRITER), model=Named({"writer": "PRIVATE\n</think>Hello"}))
    assert list(session.stream("Hi").reply_text()) == ["Hello"]


def test_a_hooks_own_model_call_under_the_agents_name_is_not_the_reply():
    writer = Agent("writer", "Write.", hooks=Hooks(before_agent=aside))
    assert read(session_of(writer, writer=["PRIVATE", "abcd"]).stream("Hi")) == (["abc", "d"], False)


def test_a_summary_of_earlier_turns_is_not_the_reply():
    writer = Agent("writer", "Write.", history=History(turns=0, summarize=True))
    session = session_of(writer, **{"writer": ["First.", "abcd"], "writer.summary": "PRIVATE"})
    session.send("Hi")
    assert read(session.stream("Again")) == (["abc", "d"], False)
    assert any(isinstance(event, ModelFinished) and event.text == "PRIVATE" for event in session.events())


def test_a_retry_carries_on_if_it_says_the_same_and_is_otherwise_withdrawn():
    assert read(session_of(WRITER, writer=["abcd✂", "abcdefg"]).stream("Hi")) == (
        ["abc", "d", "ef", "g"],
        False,
    )
    stream = session_of(WRITER, writer=["abcd✂", "abxyz"]).stream("Hi")
    assert read(stream) == (["abc", "d"], True) and stream.result.reply == "abxyz"
    assert read(session_of(WRITER, writer=["abcd✂", "abxyz"]).stream("Hi"), live=False) == (["abxyz"], False)


def test_a_question_is_not_the_reply_and_its_answer_streams_the_rest():
    session = session_of(Sequential("all", [Ask("name", "Who are you?"), WRITER]), writer="abcd")
    stream = session.stream("Hi")
    assert read(stream) == ([], False) and stream.result.question == "Who are you?"
    assert read(session.stream("Ann")) == (["abc", "d"], False)


def test_a_hand_written_graph_gives_its_reply_whole():
    graph = StateGraph(MessagesState).add_node("say", lambda state: {"messages": [AIMessage("Hello")]})
    assert list(Session(graph.add_edge(START, "say")).stream("Hi").reply_text()) == ["Hello"]


def paused():
    clerk = Agent("clerk", "Work.", tools=[Tool(look, approval=True)])
    session = session_of(Sequential("all", [clerk, WRITER]), clerk=[call("look"), "PRIVATE"], writer="abcd")
    assert session.send("Hi").status == "paused"
    return session


def test_a_resume_streams_its_events():
    async def collect(stream):
        return [event async for event in stream]

    for events in (
        list(paused().stream_resume(approve=True)),
        asyncio.run(collect(paused().astream_resume(approve=True))),
    ):
        assert isinstance(events[0], TurnStarted) and events[0].resumed
        assert [event.result for event in events if isinstance(event, ToolFinished)] == ["PRIVATE result"]
        assert isinstance(events[-1], TurnEnded) and events[-1].reply == "abcd"


@pytest.mark.parametrize("form", ["stream_resume", "astream_resume"])
def test_a_resume_streams_the_reply_and_a_finished_turn_gives_it_again(form):
    resume = getattr(paused(), form)
    assert read(resume(approve=True)) == (["abc", "d"], False)
    assert read(resume()) == (["abcd"], False)


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_leaving_stops_the_turn(leave):
    released = threading.Event()

    class Stalling(Chopping):
        def _stream(self, *arguments, **options):
            for chunk in super()._stream(*arguments, **options):
                yield chunk
                released.wait(30)

    session = Session(build(WRITER), model=Stalling({"writer": ["abcdef", "xyz"]}))
    pieces = session.stream("Hi").reply_text()
    assert next(pieces) == "abc"
    with pytest.raises(BusyError):
        list(session.stream("Again").reply_text())
    if leave == "close":
        pieces.close()
    del pieces
    assert not session.busy and session.result().status == "stopped"
    released.set()
    assert list(session.stream_resume().reply_text()) == ["xyz"]


def random_tree(rng):
    names, agents = (f"b{n}" for n in itertools.count()), {}

    def hooks():
        replaced = {"after_agent": lambda context, answer: "Replaced."}
        return Hooks(**replaced) if rng.random() < 0.12 else None

    def block(depth):
        name, about = next(names), {"description": "A block."}
        kinds = ["sequence", "sequence", "switch", "parallel", "loop", "each", "graph", "boss", "caller"]
        kind = rng.choice(kinds if depth else ["plain"] * 5 + ["json", "tools", "step", "silent", "ask"])

        def members():
            return [block(rng.randrange(depth)) for _ in range(rng.randint(1, 2))]

        match kind:
            case "sequence":
                return Sequential(name, members(), hooks=hooks(), **about)
            case "switch":
                cases = dict(zip(rng.sample([True, False], 2), [*members(), None], strict=False))
                return Switch(name, on=pick, cases=cases, hooks=hooks(), **about)
            case "parallel":
                return Parallel(name, members(), **about)
            case "loop":
                return Loop(name, members(), max_iterations=2, **about)
            case "each":
                listed = Step(f"{name}_list", two, output_key=f"{name}_items")
                each = ForEach(f"{name}_each", block(0), over=f"{name}_items", item=f"{name}_item")
                return Sequential(name, [listed, each], **about)
            case "graph":
                return Step(name, build(block(depth - 1), hooks=hooks()), **about)
            case "step" | "silent":
                return Step(name, lambda: "From code." if kind == "step" else None, **about)
            case "ask":
                return Ask(name, "Which?", **about)
        agents[name] = Agent(
            name,
            "PRIVATE instruction",
            tools={
                "tools": lambda: [Tool(look, approval=rng.random() < 0.5)],
                "caller": lambda: [block(0)],
            }.get(kind, list)(),
            sub_agents=members() if kind == "boss" else [],
            transfer_to=rng.choice([(), (), ("parent",)]),
            output_schema=list[str] if kind == "json" else None,
            hooks=hooks()
            if rng.random() < 0.9
            else Hooks(after_model=lambda context, reply: AIMessage("[]")),
            **about,
        )
        return agents[name]

    return block(rng.randint(1, 3)), agents


def random_script(seed, agents):
    def script(agent):
        counter = itertools.count()

        def reply(request):
            number = next(counter)
            rng, said = random.Random(f"{seed} {agent.name} {number}"), f"{number} from {agent.name}"
            if (luck := rng.random()) < 0.2:
                return [f"{said} is lost✂", "✂", "", ValueError("PRIVATE error")][int(luck * 20)]
            if number < 2 and agent.sub_agents and luck < 0.9:
                return [
                    "PRIVATE aside",
                    call("transfer_to_agent", agent_name=rng.choice(agent.sub_agents).name),
                ]
            if number < 2 and agent.tools:
                name = request.tools[0]
                return ["PRIVATE aside", call(name) if name == "look" else call(name, request="PRIVATE")]
            if agent.output_schema:
                return rng.choice([f'["{said}"]', f'PRIVATE draft ["{said}"]', "PRIVATE, and no JSON"])
            return (
                rng.choice(["", "", "<think>PRIVATE</think>\n"]) + said + rng.choice(["", " \n", f" {KEY}."])
            )

        return reply

    return {name: script(agent) for name, agent in agents.items()}


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_in_random_trees_with_faults_the_pieces_are_the_reply_or_are_withdrawn(first):
    outcomes = set()
    for seed in range(first, first + 30):
        rng = random.Random(seed)
        root, agents = random_tree(rng)
        session = session_of(root, rng.randint(1, 6), **random_script(seed, agents))
        send, resume = rng.choice(
            [(session.stream, session.stream_resume), (session.astream, session.astream_resume)]
        )
        stream = send("Hi")
        for _ in range(4):
            pieces, withdrawn = read(stream)
            result, text = stream.result, "".join(pieces)
            assert "PRIVATE" not in text and KEY[:5] not in text and all(pieces), seed
            if withdrawn:  # Only ever the start of the last agent's own attempt, which the provider cut off.
                calls = [event for event in session.events() if isinstance(event, ModelFinished)]
                assert any(each.error for each in calls) and text.endswith(f"{calls[-1].agent} is lost"), seed
            else:
                assert text == (result.reply or ""), seed
            outcomes.add("withdrawn" if withdrawn else "live" if len(pieces) > 1 else result.status)
            if result.status == "done":
                break
            stream = (
                send("That one") if result.question else resume(approve=True if result.approvals else None)
            )
    assert outcomes >= {"live", "done", "paused", "failed"}
