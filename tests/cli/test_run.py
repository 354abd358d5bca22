import threading

import pytest
from PIL import Image

from graphs.catalogue import SCENARIOS
from graphtroupe import events
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from tests.support.providers import MODELS, PROVIDERS, Reply, call, cut, transfer
from tests.support.services import services  # noqa: F401
from ui.cli.commands import COMMANDS
from ui.cli.printer import EventPrinter

POEMS = {"poet-agent": "The sea is wide.", "translator-agent": "La mer est large."}
FIELDS = {"status", "reply", "state", "thread", "usage", "cost", "costs", "error"}

TYPED = """
from graphtroupe import Agent, build
inputs = {"code": str, "count": int, "tags": list[str]}
graph = build(Agent("helper", "{code} {count} {tags}"), inputs=inputs)
"""
BY_HAND = """
from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState)
graph.add_node("answer", lambda state: {"messages": [("ai", "By hand.")]}).add_edge(START, "answer")
"""
FAILING_TOOL = '''
from graphtroupe import Agent, build
def divide(by: int) -> float:
    """Divide."""
    print("dividing")
    return 1 / by
graph = build(Agent("helper", "Divide.", tools=[divide]))
'''


def test_list_and_help_name_everything(cli):
    assert all(f"  {name} " in cli("list").out for name in SCENARIOS)
    assert [scenario["name"] for scenario in cli("list", "--json").json["scenarios"]] == list(SCENARIOS)
    assert all(f"  {name} " in cli("--help").out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, cli):
    shown = cli(name, "--help")
    assert (shown.code, shown.out.split()[:3]) == (0, ["usage:", "graphtroupe", name])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_agents_work_is_under_its_name(provider, cli, server, monkeypatch):
    server.use(monkeypatch, provider).script(POEMS)
    ran = cli("run", "poet_and_translator", "The sea", "--thread", "t")
    assert (ran.code, ran.out) == (
        0,
        "[poet-agent]\nThe sea is wide.\n\n[translator-agent]\nLa mer est large.\n",
    )
    assert ran.err.count(f"Model: {MODELS[provider]}\n") == 1
    assert "Thread t: 2 model calls" in ran.err


def test_json_is_the_result_alone(cli, server):
    server.script(POEMS)
    result = cli("run", "poet_and_translator", "--json", "The sea", "--thread", "t").json
    assert result.keys() == FIELDS
    assert (result["status"], result["reply"], result["thread"]) == ("done", "La mer est large.", "t")
    assert result["state"] == {"poem": "The sea is wide.", "translated-poem": "La mer est large."}


def test_a_message_may_start_with_a_dash(cli, server):
    server.script({"*": "Cold."})
    assert "Cold." in cli("run", "science_teacher", "--", "--json").out
    assert server.requests[0].last.text == "--json"


def test_transfers_and_rounds_are_shown(cli, server):
    reviews = ["Fix it.", call("exit_loop")]
    server.script({"support-agent": transfer("order-agent"), "code-reviewer": reviews, "*": "Done."})
    assert "[support-agent]\n  -> transfers to order-agent\n" in cli("run", "support_agent", "Where?").out
    out = cli("run", "code_refiner", "A sieve").out
    assert "[code-reviewer, round 2]\n  -> exit_loop()\n\n[code-refiner-loop]\n  ended after 2 rounds" in out


@pytest.mark.usefixtures("services")
def test_an_agent_used_as_a_tool_shows_its_searches_and_sources(cli, server):
    searcher = "news-search-agent-tool"
    server.script(
        {
            "main-researcher": [call(searcher, request="fusion"), "It goes well."],
            searcher: [call("web_search", query="fusion"), "A record."],
        }
    )
    out = cli("run", "search_agent_as_tool", "Fusion?").out
    assert f'[main-researcher > {searcher}]\n  -> web_search(query="fusion")\n  <- web_search: ' in out
    assert "  https://" in out
    assert out.endswith("It goes well.\n")


def test_a_tools_error_is_shown_and_its_prints_stay_out_of_the_json(cli, server, write):
    write("team.py", FAILING_TOOL)
    server.script(lambda request: "Sorry." if request.results else call("divide", by=0))
    assert "<- divide failed: ZeroDivisionError" in cli("run", "team.py", "Go").out
    ran = cli("run", "team.py", "Go", "--json")
    assert (ran.json["reply"], ran.err.count("dividing")) == ("Sorry.", 1)


def test_parallel_replies_are_not_interleaved(cli, server, monkeypatch):
    names = ("company-profiler", "news-finder", "financial-analyst")
    speaking, all_speak, show = set(), threading.Event(), EventPrinter.show

    def watch(printer, event):
        show(printer, event)
        if isinstance(event, events.Text):
            speaking.add(event.agent)
            if len(speaking) == len(names):
                all_speak.set()

    monkeypatch.setattr(EventPrinter, "show", watch)
    said = {name: f"These are the many words that {name} has to say." for name in names}
    server.script({**{name: Reply(said[name], pause=all_speak) for name in names}, "*": "The report."})
    sections = cli("run", "company_detective", "Acme").out.strip().split("\n\n")
    assert sorted(sections[:3]) == sorted(f"[{name}]\n{said[name]}" for name in names)
    assert sections[3:] == ["[report-compiler]\nThe report."]


LONG = "Light scatters in the air, and blue light scatters most of all."


def test_a_retry_carries_on_where_it_says_the_same(cli, server):
    server.script({"*": [cut(LONG), LONG]})
    ran = cli("run", "science_teacher", "Why?")
    assert ran.out == f"[science-teacher]\n{LONG}\n"
    assert "Trying again" in ran.err


def test_a_retry_that_differs_marks_the_first_attempt_in_a_pipe_and_erases_it_on_a_terminal(cli, server):
    server.script({"*": [cut(LONG), "Scattering."] * 2})
    assert cli("run", "science_teacher", "Why?").out.endswith(" [discarded]\nScattering.\n")
    assert cli("run", "science_teacher", "Why?", typed="").out.endswith("\r\x1b[JScattering.\n")


def test_control_characters_are_written_out(cli, server):
    server.script({"*": "a\x1b[2Jb\x07c\rd\x9be\u202ef\tg"})
    assert cli("run", "science_teacher", "Hi").out.endswith("a\\x1b[2Jb\\x07cd\\x9be\\u202ef\tg\n")


def test_the_embedded_model_is_called_weak_once_and_before_its_download(capsys):
    printer = EventPrinter(set())
    for done in range(101):
        printer.show(events.Progress(label="Downloading", done=done, total=100))
    for number in "12":
        printer.show(events.ModelStarted(call=number, model="local:small"))
    note, *rest = capsys.readouterr().err.splitlines()
    assert "weak" in note and "GOOGLE_API_KEY" in note
    assert rest == [*(f"Downloading: {percent}%" for percent in range(0, 101, 25)), "Model: local:small"]


def test_verbose_shows_thoughts_live_and_in_the_history(cli, server):
    server.script({"science-teacher": Reply("Light scatters.", reasoning="Keep it short.")})
    expected = "Light scatters.\n  thought: Keep it short.\n  tokens: "
    assert expected in cli("run", "science_teacher", "Why?", "--thread", "t", "--verbose").out
    assert expected in cli("history", "show", "t", "--verbose").out
    assert "thought" not in cli("history", "show", "t").out


def test_verbose_shows_what_the_provider_ran_and_found(capsys):
    reply = events.ModelFinished(
        call="m",
        input_tokens=9,
        cached_tokens=4,
        output_tokens=2,
        sources=[{"title": "Tides", "url": "https://sea.example.com/"}],
        provider_tools=[{"name": "search", "args": {"query": "moon"}, "result": "High\x1b at six."}],
    )
    EventPrinter(set(), verbose=True).show(reply)
    assert capsys.readouterr().out.splitlines()[1:] == [
        '  -> the provider ran search {"query": "moon"}',
        "  <- search: High\\x1b at six.",
        "  rests on 1 source",
        "     Tides  https://sea.example.com/",
        "  tokens: 9 in (4 cached) · 2 out · cost unknown",
    ]


def test_a_hand_written_graph_shows_its_reply(cli, write):
    write("team.py", BY_HAND)
    assert cli("run", "team.py", "Hi").out == "[reply]\nBy hand.\n"


def test_inputs_are_read_by_their_type(cli, server, write):
    write("team.py", TYPED)
    server.script({"*": "Fine."})
    given = ("--input", "code=1.50", "--input", "count=3", "--input", 'tags=["a=b"]')
    assert cli("run", "team.py", *given, "--json").json["state"] == {
        "code": "1.50",
        "count": 3,
        "tags": ["a=b"],
    }


def test_an_attachment_goes_with_the_first_message(cli, server):
    Image.new("RGB", (8, 8)).save("dot.png")
    server.script({"*": "A dot."})
    assert cli("run", "science_teacher", "--attach", "dot.png", piped=b"What?\nSure?\n").code == 0
    assert [len(request.last.images) for request in server.requests] == [1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_input_is_a_chat_or_with_a_dash_one_message(encoding, cli, server):
    server.script({"*": "Yes."})
    piped = "Café?\r\n\r\n你好\r\n".encode(encoding)
    assert cli("run", "science_teacher", piped=piped).code == 0
    assert cli("run", "science_teacher", "-", piped=piped).code == 0
    assert [[message.text for message in request.messages] for request in server.requests] == [
        ["Café?"],
        ["Café?", "Yes.", "你好"],
        ["Café?\n\n你好"],
    ]


def test_a_piped_chat_ends_at_a_turn_that_is_not_done(cli, server, refunds):
    server.script({"clerk": [call("refund", order="A", amount=1)]})
    assert cli("run", "shop.py", piped=b"Refund A\nThanks\n").code == 3
    server.assert_done()


def test_a_chat_at_a_terminal_outlives_a_failed_turn(cli, server):
    server.script({"*": [Reply(finish="SAFETY"), "Blue.", "Red."]})
    ran = cli("run", "science_teacher", typed="Sky?\n/resume\n\nSunset?\nexit\nNever sent\n")
    assert (ran.code, ran.err.count("Error:"), ran.err.count("Model:")) == (0, 1, 1)
    assert [message.text for message in server.requests[-1].messages] == ["Sky?", "Blue.", "Sunset?"]


def test_a_recording_is_replayed_without_the_model(cli, server):
    server.script(POEMS)
    recorded = cli("run", "poet_and_translator", "The sea", "--record", "sea.json")
    replayed = cli("run", "poet_and_translator", "The sea", "--replay", "sea.json")
    assert (replayed.code, replayed.out, len(server.requests)) == (0, recorded.out, 2)
    changed = cli("run", "poet_and_translator", "The sky", "--replay", "sea.json", "--json")
    assert (changed.code, changed.json["status"]) == (1, "failed")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runn"], "Did you mean `graphtroupe run`?"),
        (["react"], "Did you mean `graphtroupe run react`?"),
        (["run"], "TARGET"),
        (["run", "science_teacher", "Why", "blue?"], "in quotes"),
        (["run", "science_teacher", "Hi", "--colour"], "--colour"),
        (["run", "science_techer", "Hi"], "Did you mean science_teacher?"),
        (["run", "science_teacher", " "], "The message is empty"),
        (["run", "science_teacher"], "The message is empty"),
        (["run", "science_teacher", "Hi", "--model", "gpt-5"], "Did you mean openai:gpt-5?"),
        (["run", "science_teacher", "Hi", "--attach", "gone.png"], "gone.png"),
        (["run", "science_teacher", "Hi", "--attach", "empty.txt"], "empty.txt"),
        (["run", "science_teacher", "Hi", "--thread", ""], "thread id"),
        (["run", "science_teacher", "Hi", "--input", "topic"], "KEY=VALUE"),
        (["run", "science_teacher", "Hi", "--input", "topic=x"], 'no input "topic"'),
        (["run", "by_hand.py", "Hi", "--input", "topic=x"], 'no input "topic"'),
        (["run", "science_teacher", "Hi", "--replay", "gone.json"], "gone.json"),
        (["run", "team.py", "Hi"], 'The input "code" (str) is missing'),
        (["resume", "--thread", "nobody"], 'no conversation "nobody"'),
        (["history", "show"], "Say which thread"),
        (["history", "delete", "nobody"], 'no conversation "nobody"'),
        (["fork", "--thread", "t"], "--set KEY=VALUE"),
    ],
)
def test_wrong_usage_is_one_line_or_one_object(words, message, cli, server, write):
    write("team.py", TYPED)
    write("by_hand.py", BY_HAND)
    write("empty.txt", "")
    ran = cli(*words)
    assert (ran.code, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err
    ran = cli(*words, "--json")
    assert (ran.code, ran.json["status"], ran.json.keys()) == (2, "failed", FIELDS)
    assert message in ran.json["error"]
    assert not server.requests


def test_input_that_is_not_text_is_refused(cli):
    ran = cli("run", "science_teacher", "-", piped="café au lait".encode("cp1252"))
    assert (ran.code, "UTF-8" in ran.err) == (2, True)


def test_a_bad_key_gets_advice_and_a_traceback_only_with_debug(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong-key-0123456789")
    plain, debug = (cli("run", "science_teacher", "Hi", *more) for more in ([], ["--debug"]))
    assert (plain.code, "OPENAI_API_KEY" in plain.err, "Traceback" in plain.err) == (1, True, False)
    assert "Traceback" in debug.err
    assert "wrong-key" not in plain.err + debug.err


def test_a_busy_thread_is_one_line(cli, server):
    with open_store(load_settings()).lock("t"):
        ran = cli("run", "science_teacher", "Hi", "--thread", "t")
    assert (ran.code, ran.err.count("\n"), "busy" in ran.err) == (1, 1, True)


@pytest.mark.parametrize("words", [("history",), ("run", "science_teacher", "Hi")])
def test_a_damaged_store_is_one_line(words, cli, server, write, monkeypatch):
    cli("history")
    (file,) = load_settings().home.glob("*.db")
    damaged = write(f"other/{file.name}", b"Not a database." * 99)
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(damaged.parent))
    ran = cli(*words)
    assert (ran.code, ran.err.count("\n"), str(damaged) in ran.err) == (1, 1, True)
