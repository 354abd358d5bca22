"""SmolLM3's conversion, template and tool calls, without its 6 GB of weights.

The 135M SmolLM2 is relabelled as a SmolLM3 where llama.cpp is needed. Elsewhere the server is scripted.
"""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from graphs.catalogue import SCENARIOS
from graphtroupe import Agent, Generation, Sequential, Session, build
from graphtroupe.errors import UsageError
from graphtroupe.events import ModelFinished, Notice, Transferred
from graphtroupe.models import local
from graphtroupe.models.local import files, guided, load
from graphtroupe.models.local.messages import native_chat
from graphtroupe.models.local.model import LocalModel
from graphtroupe.models.local.server import Client, Completion
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from tests.support.local_model import REPOSITORY, small_model_spec

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# From Hugging Face's `tokenizers`, on the relabelled tokenizer.json.
TEXT, TOKENS = "It's (fine).\n\n  pre-war", [1589, 506, 365, 38066, 595, 1116, 216, 622, 29, 6781]
URL = "https://files.invalid/my%20scan.png"
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}


def relabel(folder, words=WORDS, **config):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        shutil.copy(huggingface_hub.hf_hub_download(REPOSITORY, name), folder / name)
    steps = [{"type": "Split", "pattern": {"Regex": words}}, {"type": "ByteLevel"}]
    for name, changes in (
        ("config.json", {"model_type": "smollm3", **config}),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}),
    ):
        (folder / name).write_text(json.dumps({**json.loads((folder / name).read_bytes()), **changes}))
    return str(folder)


@pytest.fixture(scope="module")
def relabelled(tmp_path_factory):
    small_model_spec()
    folder = tmp_path_factory.mktemp("smollm3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_cache", lambda: folder / "cache")
        return load(relabel(folder), Frame(Run(listener=lambda event: None)))


@pytest.mark.slow
@pytest.mark.download
class TestOnLlamaCpp:
    def test_text_is_split_as_the_original_tokenizer_splits_it(self, relabelled):
        asked = {"content": TEXT, "add_special": True}
        assert relabelled.client._json("POST", "/tokenize", asked)["tokens"] == TOKENS

    @pytest.mark.parametrize(
        ("change", "cause"), [({"words": r"\w+"}, "tokenizer"), ({"no_rope_layers": [1, 0]}, "position")]
    )
    def test_a_variant_that_would_run_wrongly_is_refused(
        self, relabelled, tmp_path, monkeypatch, change, cause
    ):
        monkeypatch.setattr(files, "_cache", lambda: tmp_path / "cache")
        with pytest.raises(UsageError, match=cause):
            load(relabel(tmp_path, **change), Frame(Run(listener=lambda event: None)))

    def test_the_template_shows_earlier_calls_and_closes_every_turn(self, relabelled):
        calls = [{"id": id, "name": "weather", "args": {"city": "Łódź"}} for id in "12"]
        results = [ToolMessage("rain", tool_call_id=id) for id in "12"]
        chat = native_chat(
            ModelRequest(
                [SystemMessage("Help."), HumanMessage("Hi"), AIMessage("", tool_calls=calls), *results]
            )
        )
        prompt = relabelled.client._json("POST", "/apply-template", {"messages": chat})["prompt"]
        assert (
            prompt.count('<tool_call>\n{"name": "weather", "arguments": {"city": "Łódź"}}\n</tool_call>') == 2
        )
        assert prompt.count("<tool_response>\nrain\n</tool_response>") == 2
        assert prompt.count("<|im_start|>") == prompt.count("<|im_end|>") + 1 == 5
        assert prompt.endswith("<think>\n\n</think>\n")

    def test_a_call_that_is_due_comes_with_no_text_before_it(self, relabelled, monkeypatch):
        monkeypatch.setattr("graphtroupe.models.local.native._CALL_THRESHOLD", -1)
        reply = relabelled.attempt(ModelRequest([HumanMessage("Hello")], [WEATHER], None, 0, 60), None)
        assert (reply.text, reply.tool_calls[0]["args"]) == ("", {"city": "Oslo"})

    def test_the_next_step_of_an_instruction_is_called_with_its_arguments(self, relabelled, monkeypatch):
        monkeypatch.setattr("graphtroupe.models.local.native.ordered_steps", lambda *_: ["map", "weather"])
        done = AIMessage("", tool_calls=[{"id": "1", "name": "map", "args": {}}])
        messages = [HumanMessage("Hello"), done, ToolMessage("Oslo", tool_call_id="1")]
        reply = relabelled.attempt(
            ModelRequest(messages, [{**WEATHER, "name": "map"}, WEATHER], None, 0, 40), None
        )
        assert (reply.tool_calls[0]["name"], reply.tool_calls[0]["args"]) == ("weather", {"city": "Oslo"})

    def test_a_typed_answer_is_possible_beside_tools(self, relabelled, monkeypatch):
        monkeypatch.setattr("graphtroupe.models.local.native._CALL_THRESHOLD", 1)
        reply = relabelled.attempt(ModelRequest([HumanMessage("Hello")], [WEATHER], {"const": "x"}), None)
        assert (reply.text, reply.tool_calls) == ('"x"', [])


class ScriptedServer(Client):
    """Gives the same odds for every opening, and `call` whenever one is demanded."""

    smollm3 = True

    def __init__(self, odds, call=("weather", {"city": "Oslo"}), template="enable_thinking"):
        self.odds, self.template, self.asked = odds, template, []
        self.calls, self.fitting_option, self.text = [call], call[0], "Yes."

    def properties(self):
        abilities = {"supports_tools": True, "supports_tool_calls": True}
        settings = {"default_generation_settings": {"n_ctx": 8192}}
        return {"chat_template": self.template, "chat_template_caps": abilities, **settings}

    def opening(self, chat, watch, **options):
        return Completion(odds=self.odds)

    def complete(self, chat, watch, **options):
        if options.get("logprobs"):
            return Completion(odds={self.fitting_option: 1})
        self.asked.append({"chat": chat, **options})
        if options.get("tool_choice") == "required":
            calls = [{"name": name, "arguments": json.dumps(args)} for name, args in self.calls]
            return Completion(calls=dict(enumerate(calls)))
        thoughts = "Hm." if "reasoning_budget_tokens" in options else ""
        return Completion("true" if "grammar" in options else self.text, thoughts)


def run(monkeypatch, server, graph, **options):
    monkeypatch.setattr(local, "load", lambda *_: LocalModel(server, "local:scripted"))
    events = []
    return Session(graph, model="local").send("Hello", on_event=events.append, **options), events


@pytest.mark.parametrize(
    ("odds", "schema", "calls"),
    [
        ({"<tool_call>": 0.2, "Sure": 0.8}, None, True),
        ({'{"': 0.1, " weather": 0.1, "I": 0.8}, None, True),
        ({"<tool_call>": 0.05, "Weather": 0.5, "we": 0.45}, None, False),
        ({"[": 0.1, '{"': 0.1, "Sure": 0.8}, None, True),
        ({'{"': 1}, {"type": "boolean"}, False),
    ],
)
def test_a_call_that_opens_in_any_form_is_made_properly(odds, schema, calls):
    request = ModelRequest([HumanMessage("Hi")], [WEATHER], schema)
    assert bool(LocalModel(ScriptedServer(odds), "local:x").attempt(request, None).tool_calls) == calls


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ('{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>', True),
        ('\n{\n  "name": "weather",\n  "arguments": {}\n}', True),
        ('{"name": "Ada", "arguments": []}', False),
        ('{"name": "weather", "city": "Oslo"}', False),
    ],
)
def test_a_bare_call_against_the_odds_is_not_taken_for_the_answer(text, calls):
    server = ScriptedServer({"Sure": 1})
    server.text = text
    reply = LocalModel(server, "local:x").attempt(ModelRequest([HumanMessage("Hi")], [WEATHER]), None)
    made = [call["name"] for call in reply.tool_calls]
    assert (reply.text, made) == (("", ["weather"]) if calls else (text, []))


def test_a_bracket_opens_no_call_after_a_result_or_in_a_review():
    asked, done = HumanMessage("Hi"), AIMessage("", tool_calls=[{"id": "1", "name": "weather", "args": {}}])
    after_result = ModelRequest([asked, done, ToolMessage("rain", tool_call_id="1")], [WEATHER])
    review = ModelRequest([asked], [{"name": "exit_loop", "parameters": {}}])
    model = LocalModel(ScriptedServer({"[": 1}), "local:x")
    assert [model.attempt(request, None).text for request in (after_result, review)] == ["Yes.", "Yes."]


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        ("First call find. Then call add, and pay.", ["find", "add", "pay"]),
        ("When they name a book or a film, call find, then add.", ["find", "add"]),
        ("Call find, then add. If they agree, call pay.", ["find", "add"]),
        ("Call find before you name a price. Call add to change the cart, and pay when they say so.", []),
        ("Call find, then `add` or `pay`.", []),
    ],
)
def test_a_tool_that_depends_on_a_condition_is_never_called_as_a_step(monkeypatch, job, steps):
    monkeypatch.setattr(guided, "_share", lambda *_: 1)  # The model takes every job for steps.
    assert guided.ordered_steps(None, job, ["pay", "add", "find"]) == steps


def test_a_transfer_is_guided_and_the_specialist_cannot_bounce_it(monkeypatch):
    monkeypatch.setattr("graphtroupe.models.local.guided.likeliest", lambda *_: 0)  # Always the first target.
    server = ScriptedServer({"transfer": 1})
    result, events = run(monkeypatch, server, SCENARIOS["support_agent"].load())
    assert [event.to for event in events if isinstance(event, Transferred)] == ["order-agent"]
    assert (result.reply, [asked["tools"] for asked in server.asked]) == ("Yes.", [[]])


@pytest.mark.parametrize(
    ("tools", "told"), [([Agent("reader", "Read.", description="Reads.")], True), ([], False)]
)
def test_an_agent_with_tools_is_told_how_to_pass_an_attachment(monkeypatch, tools, told):
    server = ScriptedServer({})
    image = Path(__file__).parents[2] / "graphs/notice.png"
    run(monkeypatch, server, build(Agent("a", "Help.", tools=tools)), attachments=[image])
    assert ("pass its name alone" in server.asked[0]["chat"][-1]["content"]) == told


@pytest.mark.parametrize(("level", "budget"), [(None, None), ("off", None), ("low", 256), ("high", 2048)])
def test_thinking_is_off_unless_set_and_shows_in_events(monkeypatch, level, budget):
    server = ScriptedServer({})
    agent = Agent("a", "Judge.", output_schema=bool, generation=Generation(thinking=level))
    result, events = run(monkeypatch, server, build(agent))
    assert (result.reply, server.asked[0].get("reasoning_budget_tokens")) == ("true", budget)
    assert [event.thoughts for event in events if isinstance(event, ModelFinished)] == [
        "Hm." if budget else ""
    ]


@pytest.mark.parametrize(
    ("message", "passed"),
    [
        ("Read it.\n[Attached: b.png, my scan.png]", "my scan.png"),
        ("Read it.\n[Attached: b.png]", URL),
        (f"Compare it with {URL}\n[Attached: my scan.png]", URL),
    ],
)
def test_a_made_up_address_of_an_attachment_becomes_its_name(message, passed):
    model = LocalModel(ScriptedServer({"<tool_call>": 1}, ("weather", {"city": URL})), "local:x")
    reply = model.attempt(ModelRequest([HumanMessage(message)], [WEATHER]), None)
    assert reply.tool_calls[0]["args"] == {"city": passed}


def test_a_model_that_cannot_think_says_so(monkeypatch):
    server = ScriptedServer({}, template="")
    _, events = run(monkeypatch, server, build(Agent("a", "Help.", generation=Generation(thinking="low"))))
    assert ["does not think" in event.text for event in events if isinstance(event, Notice)] == [True]
    assert "reasoning_budget_tokens" not in server.asked[0]


@pytest.mark.parametrize("shared", [{}, {"instruction": "Today is {today}.\nBe brief.\n"}])
def test_an_agent_is_reminded_of_its_job_after_the_words_of_another(monkeypatch, shared):
    server = ScriptedServer({})
    team = Sequential("team", [Agent("a", "Review."), Agent("b", "Present it.\n\nIn detail.")])
    run(monkeypatch, server, build(team, **shared))
    assert [asked["chat"][-1]["content"] for asked in server.asked] == [
        "Hello",
        "Hello\n\n[a said]\nYes.\n\nNow do your own job. Present it.",
    ]


@pytest.mark.parametrize(("before", "calls"), [("Here you are.", False), ("Shall I look at Oslo?", True)])
def test_small_talk_calls_no_tool_unless_it_answers_a_question(before, calls):
    server = ScriptedServer({"<tool_call>": 1})
    server.fitting_option = "none"
    request = ModelRequest([HumanMessage("Hi"), AIMessage(before), HumanMessage("Fine")], [WEATHER])
    assert bool(LocalModel(server, "local:x").attempt(request, None).tool_calls) == calls


def test_further_calls_of_a_tool_are_kept_only_for_what_the_message_names():
    server = ScriptedServer({"<tool_call>": 1})
    server.calls = [("weather", {"city": city}) for city in ("Oslo", "OSLO", "O", "Paris", "Lima", "Lima")]
    reply = LocalModel(server, "local:x").attempt(
        ModelRequest([HumanMessage("Oslo or Lima?")], [WEATHER]), None
    )
    assert [call["args"]["city"] for call in reply.tool_calls] == ["Oslo", "Lima"]
