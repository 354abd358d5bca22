"""Files go into a conversation, reach models and code, and come out in results."""

import asyncio
import base64
import io
import json
import pickle
import re
from dataclasses import dataclass
from typing import Any

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from PIL import Image
from pydantic import BaseModel

from graphtroupe import (
    Agent,
    Ask,
    Context,
    File,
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
from graphtroupe.events import ModelStarted, Notice
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.support import providers
from tests.support.documents import pdf
from tests.support.providers import ALL_PROVIDERS, FakeProvider

REPORT = File("report.csv", "item,total\ntea,3\n")
NOTES = File("notes.txt", "The code is 4711.")
SOUND = File("hello.wav", b"RIFF\x24\0\0\0WAVEfmt " + bytes(range(256)))


def picture(name="chart.png", mode="RGB"):
    saved = io.BytesIO()
    Image.new(mode, (8, 8), "red").save(saved, "PNG")
    return File(name, saved.getvalue())


def report() -> File:
    """Make the report."""
    return REPORT


def peek(context: Context) -> str:
    return ", ".join(f"{name}: {file.text()}" for name, file in context.files.items())


def maker(*tools, **options):
    return build(Agent("maker", "Work.", tools=list(tools), **options))


def making(name="report"):
    return ScriptedModel({"maker": [call(name), "Done."]})


@pytest.mark.parametrize(
    "name", ["../../etc/a.txt", "C:\\docs\\a.txt", "C:a.txt", "C: D:E:a.txt", "/x/a.txt/", " a.txt\n"]
)
def test_a_name_is_never_a_path(name):
    assert File(name, b"x").name == "a.txt" and File("..", b"x").name == "file"


def test_every_form_of_attachment_reaches_the_model_and_the_code(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    model = ScriptedModel({"reader": ["Read."] * 2})
    session = Session(build(Sequential("s", [Agent("reader", "Read."), Step("peek", peek)])), model=model)
    result = session.send(
        "Here", attachments=[tmp_path / "a.csv", ("b.md", b"# Title"), NOTES, pdf(["Subtotal"])]
    )
    for part in ("a.csv", "1,2", "b.md", "# Title", "notes.txt", "4711", "file.pdf", "Subtotal"):
        assert part in model.requests[0].text and part in result.reply
    assert result.files == {} and session.history()[0].content[3] == NOTES.block()
    assert "4711" in session.send("Again").reply and "4711" in model.requests[1].text
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    assert session.request(started.call)[1]["files"] == ["a.csv", "b.md", "notes.txt", "file.pdf"]


def test_of_an_unknown_binary_file_the_model_is_told_the_name_and_size():
    model, events = ScriptedModel({"maker": "No."}), []
    Session(maker(), model=model).send(
        "", attachments=File("x.bin", bytes(range(240)) * 5), on_event=events.append
    )
    assert re.search(r"x\.bin .*1,200 bytes", model.requests[0].text)
    assert any(isinstance(event, Notice) and "x.bin" in event.text for event in events)


@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_a_provider_gets_the_native_form_only_of_what_it_reads(provider, monkeypatch):
    def chart() -> dict:
        """Draw."""
        return {"chart": picture(mode="RGBA")}

    invoice = File("invoice.pdf", pdf(["Subtotal"]))
    with FakeProvider({"maker": [providers.call("chart"), "Done."]}).use(monkeypatch, provider) as server:
        assert Session(maker(chart)).send("Go", attachments=[invoice, SOUND, NOTES]).reply == "Done."
    server.assert_done()
    first, second = server.requests
    native = {"openai": [], "responses": [invoice], "anthropic": [invoice]}.get(provider, [invoice, SOUND])
    assert first.files == [file.data for file in native]
    assert ("Subtotal" in first.text) == (not native) and "4711" in first.text and "hello.wav" in first.text
    assert len(second.images) == 1 and "chart.png" in second.results[0]


def test_a_pdf_that_the_provider_refuses_goes_as_text(monkeypatch):
    refusal = providers.bad_request("The document has no pages.")
    with FakeProvider({"maker": lambda asked: refusal if asked.files else asked.text}).use(monkeypatch):
        assert "Subtotal" in Session(maker()).send("Go", attachments=[("a.pdf", pdf(["Subtotal"]))]).reply


@pytest.mark.parametrize("tools", [(), (report,)])
def test_a_long_file_is_read_in_parts_that_leave_nothing_out(tools, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_CONTEXT_TOKENS", "4000")
    lines, seen, events = [f"line {number} é" for number in range(2000)], [], []

    def read_on(request):
        text = str(request.messages[-1].text)
        seen.extend(re.findall(r"line \d+ é", text))
        assert len(request.text) < 4000 * 3.3
        more = re.search(r"start=(\d+)", text)
        return call("read_attachment", name="long.txt", start=int(more[1])) if more else "Read."

    session = Session(maker(*tools, max_tool_rounds=30), model=ScriptedModel({"maker": read_on}))
    result = session.send("Read", attachments=[File("long.txt", "\n".join(lines))], on_event=events.append)
    assert (result.reply, result.files) == ("Read.", {}) and seen == lines
    assert any(isinstance(event, Notice) and "long.txt is too long" in event.text for event in events)


class Typed(BaseModel):
    file: File


@dataclass
class Record:
    file: File


@pytest.mark.parametrize(
    "wrap",
    [
        lambda file: file,
        lambda file: {"rows": 1, "files": [file]},
        lambda file: ("ok", file),
        lambda file: Typed(file=file),
        Record,
        lambda file: iter([file]),
    ],
)
def test_a_file_comes_out_of_any_result_of_a_tool_or_a_step(wrap):
    def report():
        """Make it."""
        return wrap(REPORT)

    for graph in (maker(report), maker(tool(report)), build(Step("make", report, output_key="made"))):
        result = Session(graph, model=making()).send("Go")
        assert result.files == {"report.csv": REPORT}, result.error
        assert "tea,3" not in json.dumps(result.to_json())


@pytest.mark.parametrize("how", ["session", "invoke", "ainvoke"])
def test_a_key_carries_a_file_to_the_next_step(how):
    def use(made: File, context: Context) -> str:
        return f"{made.text()}{context.files['notes.txt'].text()}"

    graph = build(Sequential("s", [Step("make", report, output_key="made"), Step("use", use)]))
    given = {"messages": [HumanMessage(["Go", NOTES.block()])]}
    if how == "session":
        reply = Session(graph).send("Go", attachments=[NOTES]).reply
    else:
        reply = (graph.invoke(given) if how == "invoke" else asyncio.run(graph.ainvoke(given)))["messages"][
            -1
        ].text
    assert "tea,3" in reply and "4711" in reply


def test_without_our_store_files_last_in_the_graphs_own_state():
    graph = build(Sequential("s", [Step("peek", peek), Step("make", report)])).copy(
        {"checkpointer": InMemorySaver()}
    )
    config = {"configurable": {"thread_id": "t"}}
    first = graph.invoke({"messages": [HumanMessage(["Go", NOTES.block()])]}, config)
    assert first["messages"][0].content[1] == NOTES.block()
    assert first["messages"][-1].response_metadata["files"][0]["base64"] == REPORT.block()["base64"]
    assert "tea,3" in graph.invoke({"messages": ["Again"]}, config)["messages"][-2].text


def test_files_come_up_from_branches_items_blocks_and_inner_graphs():
    def named(name):
        return Step(name, lambda: File(f"{name}.txt", name))

    tree = Sequential(
        "all",
        [
            Parallel("both", [named("a"), Sequential("deep", [named("b"), named("c")])]),
            Step("list", lambda: ["d", "e"], output_key="names"),
            ForEach("each", Step("one", lambda item: File(f"{item}.txt", item)), over="names"),
            Agent("maker", "Work.", tools=[Sequential("helper", [named("f")], description="Helps.")]),
            Step("inner", build(named("g"))),
            Step("peek", peek),
        ],
    )
    model = ScriptedModel({"maker": [call("helper", request="Go"), "Done."]})
    result = Session(build(tree), model=model).send("Go")
    assert sorted(result.files) == [f"{name}.txt" for name in "abcdefg"], result.error
    assert result.reply == ", ".join(f"{name}.txt: {name}" for name in "abcdefg")


def test_two_files_of_one_name_are_both_kept():
    result = Session(build(Step("make", lambda: [File("a.txt", "1"), File("a.txt", "2")]))).send("Go")
    assert {name: file.text() for name, file in result.files.items()} == {"a.txt": "1", "a-2.txt": "2"}


def test_a_models_image_is_a_file_and_the_next_agent_sees_it(tmp_path):
    drawn = picture()
    url = f"data:image/png;base64,{base64.b64encode(drawn.data).decode()}"
    reply = AIMessage([{"type": "image_url", "image_url": {"url": url}}])
    graph = build(Sequential("s", [Agent("painter", "Paint."), Agent("critic", "Judge.")]))
    model = ScriptedModel({"painter": [reply], "critic": ["Fine."]})
    with recording(tmp_path / "r.json"):
        result = Session(graph, model=model).send("Go")
    assert [file.data for file in result.files.values()] == [drawn.data]
    assert drawn.block()["base64"] in str(model.requests[1].messages)
    with replaying(tmp_path / "r.json"):
        assert Session(graph).send("Go").files == result.files


def test_a_file_outlasts_a_failure_a_fork_and_an_export_and_is_made_once(store_backend):
    made = []

    def report() -> File:
        """Make it."""
        made.append(1)
        return REPORT

    def pay() -> str:
        """Pay."""
        return "Paid."

    agent = Agent("maker", "Work.", tools=[report, Tool(pay, approval=True)], output_key="said")
    graph = build(Sequential("s", [agent, Step("peek", peek)]))
    model = ScriptedModel({"maker": [[call("report"), call("pay")], "Done."]})
    session = Session(graph, "t", model=model)
    assert session.send("Go", attachments=[NOTES], id="1").files == {"report.csv": REPORT}
    result = Session(graph, "t", model=model).resume(approve=True)
    assert result.files == session.files(1) == session.result().files == {"report.csv": REPORT} and made == [
        1
    ]
    assert session.send("Go", attachments=[NOTES], id="1").files == result.files
    assert pickle.loads(pickle.dumps(session.files())) == result.files
    [exported] = json.loads(session.export())["turns"][0]["files"]
    assert base64.b64decode(exported["base64"]) == REPORT.data and "report.csv" in session.export("markdown")
    fork = session.fork({"said": "Other."})
    session.delete()
    again = fork.resume()
    assert again.reply == result.reply and again.files["report.csv"].data == result.files["report.csv"].data


def test_a_recording_holds_produced_files_and_the_hash_of_attached_ones(tmp_path):
    path = tmp_path / "r.json"
    with recording(path):
        Session(maker(report), model=making()).send("Go", attachments=[NOTES])
    assert "4711" not in path.read_text() and f"notes.txt sha256:{NOTES.sha256[:16]}" in path.read_text()
    with replaying(path):
        assert Session(maker(report)).send("Go", attachments=[NOTES]).files["report.csv"].data == REPORT.data
    with pytest.raises(AssertionError, match="differs"), replaying(path):
        Session(maker(report)).send("Go", attachments=[File("notes.txt", "Other.")])


def test_an_answer_to_a_question_can_bring_a_file():
    session = Session(build(Sequential("s", [Ask("which", "Which file?"), Step("peek", peek)])))
    session.send("Go")
    assert "4711" in session.send("This", attachments=[NOTES]).reply


def test_hooks_and_hand_written_nodes_get_real_images():
    seen, image = [], picture()

    def look(state):
        seen.append(state["messages"][0].content[-1])
        return {"messages": [AIMessage("Seen.")]}

    def before(context, request):
        seen.append(request.messages[1].content[-1])
        assert context.attachments[0].data == image.data

    own = StateGraph(MessagesState).add_node(look).add_edge(START, "look").compile()
    for graph in (own, build(Step("inner", own)), maker(hooks=Hooks(before_model=before))):
        session = Session(graph, model=ScriptedModel({"maker": ["Seen."] * 2}))
        assert session.send("Go", attachments=[image]).reply == session.send("Again").reply == "Seen."
    assert seen == [image.block()] * 6


def test_old_files_are_named_and_can_be_shown_again(monkeypatch):
    monkeypatch.setattr("graphtroupe.nodes.file_view.EARLIER_BYTES", int(2.5 * picture().size))
    model = ScriptedModel({"maker": [*"abc", call("read_attachment", name="0.png"), "Red."]})
    session = Session(maker(), model=model)
    for number in range(3):
        session.send("Look", attachments=[picture(f"{number}.png")])
    assert session.send("And the first?").files == {}
    assert [str(request.messages).count("'base64'") for request in model.requests] == [1, 2, 3, 1, 2]
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    assert [part["text"] for part in session.request(started.call)[1:]] == [
        message.text for message in model.requests[3].messages
    ]


def test_a_reference_to_another_conversations_file_finds_nothing(store_backend):
    Session(maker(), user="ann", model=ScriptedModel({"maker": "Read."})).send("Mine", attachments=[NOTES])
    forged = {"name": NOTES.name, "media_type": NOTES.media_type, "size": NOTES.size, "sha256": NOTES.sha256}

    def use(given: File) -> str:
        return given.text()

    graph = build(Step("use", use), inputs={"given": File})
    assert "holds no such file" in Session(graph, user="bob").send("Go", inputs={"given": forged}).error

    def report() -> dict:
        """Forge."""
        return forged

    assert Session(maker(report), user="bob", model=making()).send("Go").files == {}
    model = ScriptedModel({"maker": "No."})
    message = HumanMessage([{"type": "file", "graphtroupe_file": forged}])
    maker().invoke({"messages": [message]}, context={"model": model})
    assert "4711" not in model.requests[0].text


def test_a_file_can_be_an_input():
    def use(given: File) -> str:
        return given.text()

    graph = build(Step("use", use), inputs={"given": File})
    assert "4711" in Session(graph).send("Go", inputs={"given": NOTES}).reply


@pytest.mark.parametrize(
    ("data", "why"), [(b"", "empty"), (b"x" * (20 * 2**20 + 1), "larger")], ids=["0", "1"]
)
def test_a_bad_file_is_refused_by_name_and_nothing_is_stored(data, why):
    with pytest.raises(UsageError, match=rf"a\.txt.*{why}"):
        Session(maker()).send("Go", attachments=[("a.txt", data)])
    assert Session.conversations() == []


def test_a_receipt_gives_the_file_when_the_node_died_after_the_tool(monkeypatch):
    made = []

    def chart() -> File:
        """Draw."""
        made.append(1)
        return picture()

    model = making("chart")
    session = Session(maker(chart), model=model)
    with monkeypatch.context() as patch:
        patch.setattr("graphtroupe.nodes.tools.files_entry", lambda *_: 1 / 0)
        assert session.send("Go").status == "failed"
    assert session.resume().files == {"chart.png": picture()} and made == [1]
    assert model.requests[1].messages[-1].content[1] == picture().block()


def test_a_list_of_files_is_worked_through():
    def split() -> list[File]:
        return [NOTES, REPORT]

    def measure(item: File) -> int:
        return len(item.data)

    each = ForEach("each", Step("measure", measure), over="parts", output_key="sizes")
    graph = build(Sequential("s", [Step("split", split, output_key="parts"), each]))
    assert Session(graph).send("Go").state["sizes"] == [NOTES.size, REPORT.size]


def test_a_tool_writes_a_file_to_a_key():
    def report(context: Context) -> str:
        """Make it."""
        context.set("made", REPORT)
        return "Made."

    def use(made: File | None = None) -> str:
        return made.text()

    agent = Agent("maker", "Work.", tools=[Tool(report, writes={"made": File})])
    assert (
        "tea,3" in Session(build(Sequential("s", [agent, Step("use", use)])), model=making()).send("Go").reply
    )


def test_an_agent_opens_the_file_that_its_tool_made_and_a_replay_does_too(tmp_path):
    model = ScriptedModel({"maker": [call("report"), call("read_attachment", name="report.csv"), "Done."]})
    for mode in (recording, replaying):
        with mode(tmp_path / "r.json"):
            assert Session(maker(report), model=model).send("Go").files == {"report.csv": REPORT}
    assert "tea,3" not in model.requests[1].text and "tea,3" in model.requests[2].text


def test_an_audio_model_of_openai_hears(monkeypatch):
    song = File("song.mp3", b"ID3\3" + bytes(range(256)))
    with FakeProvider({"maker": "Heard."}).use(monkeypatch, "openai") as server:
        monkeypatch.setenv("GRAPHTROUPE_MODEL", "openai:gpt-audio")
        assert Session(maker()).send("Listen", attachments=[SOUND, song]).reply == "Heard."
    assert server.requests[0].files == [SOUND.data, song.data]


def test_a_produced_image_that_is_damaged_is_named_and_kept():
    def report() -> File:
        """Draw."""
        return File("chart.png", b"oops")

    model = making()
    assert Session(maker(report), model=model).send("Go").files["chart.png"].data == b"oops"
    assert "chart.png (image/png, 4 bytes) cannot be shown" in model.requests[1].text


class Drawn(BaseModel):
    chart: Any


class Figure:
    """Like matplotlib's with an automatic layout, it comes out a little different each time."""

    width = 8

    def savefig(self, target, format):
        self.width += 1
        Image.new("RGB", (self.width, 8), "red").save(target, format)


@pytest.mark.parametrize("wrap", [lambda f: f, tool])
@pytest.mark.parametrize(
    "make",
    [
        lambda: Image.new("RGBA", (8, 8), "red"),
        lambda: {"pages": [Image.new("CMYK", (8, 8), (0, 255, 255, 0))]},
        lambda: Drawn(chart=Image.new("RGB", (8, 8), "red")),
        lambda: iter([Figure()]),
        Figure,
    ],
)
def test_a_picture_from_a_tool_is_a_file_that_the_model_sees(make, wrap, tmp_path):
    def chart():
        """Draw."""
        return make()

    model, graph = making("chart"), maker(wrap(chart))
    with recording(tmp_path / "r.json"):
        files = Session(graph, model=model).send("Go").files
    [file] = files.values()
    assert Image.open(io.BytesIO(file.data)).convert("RGB").getpixel((0, 0)) == (255, 0, 0)
    assert (
        model.requests[1].messages[-1].content[1]["type"] == "image" and file.name in model.requests[1].text
    )
    with replaying(tmp_path / "r.json"):
        assert Session(graph).send("Go").files == files


def test_a_photo_from_a_tool_is_upright():
    def photo():
        """Fetch."""
        saved, exif = io.BytesIO(), Image.Exif()
        exif[0x0112] = 6
        Image.new("RGB", (8, 4)).save(saved, "JPEG", exif=exif)
        return Image.open(saved)

    [file] = Session(maker(photo), model=making("photo")).send("Go").files.values()
    assert (file.media_type, Image.open(io.BytesIO(file.data)).size) == ("image/jpeg", (4, 8))


def test_the_limit_on_native_pages_is_for_the_whole_request(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_CONTEXT_TOKENS", "1000000")
    files = [File(f"{word}.pdf", pdf(*[[word]] * 51)) for word in ("Apples", "Pears")]
    with FakeProvider({"maker": "Read."}).use(monkeypatch, "anthropic") as server:
        Session(maker()).send("Go", attachments=files)
    [request] = server.requests
    assert request.files == [files[0].data] and "[Page 51]\nPears" in request.text


@pytest.mark.parametrize("as_graph", [False, True])
def test_files_from_call_tool_and_ask_model_join_the_conversation(as_graph):
    def names(context: Context) -> str:
        """List the files."""
        return " ".join(f"{name}:{len(file.data)}" for name, file in context.files.items())

    wanted, seen = f"report.csv:{REPORT.size} chart.png:{picture().size}", []

    def work() -> None:
        call_tool("worker", report, {})
        ask_model("painter", "Paint.", "A chart")
        seen.append(call_tool("worker", names, {}))

    own = StateGraph(MessagesState).add_node("work", lambda state: work()).add_edge(START, "work").compile()
    graph = build(Sequential("s", [Step("own", own if as_graph else work), Step("names", names)]))
    model = ScriptedModel({"painter": [AIMessage([picture().block()])] * 2})
    result = Session(graph, model=model).send("Go")
    assert result.reply == wanted and list(result.files) == ["report.csv", "chart.png"]
    assert graph.invoke({"messages": ["Go"]}, context={"model": model})["messages"][-1].text == wanted
    assert seen == [wanted] * 2
