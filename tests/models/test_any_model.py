"""Chat model objects of any class, and LangGraph's own token stream."""

import threading
import traceback

import pytest
from langchain_core.exceptions import ModelAPIError
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.errors import GraphDrained
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe.errors import ModelError
from graphtroupe.events import ModelFinished, Text
from graphtroupe.models.base import Model
from tests.support.calls import PRICE, Caller


class Scripted(BaseChatModel):
    replies: list
    seen: list
    temperature: float = 1
    num_predict: int | None = None
    _llm_type = "scripted"

    def bind_tools(self, tools):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, **options):
        self.seen.append((messages, stop, self.temperature, self.num_predict, options))
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return ChatResult(generations=[ChatGeneration(message=reply)])


def scripted(*replies):
    return Scripted(replies=list(replies), seen=[])


def test_settings_and_tools_reach_any_model_and_do_not_stick(stream):
    chat, caller = scripted(AIMessage("One"), AIMessage("Two")), Caller(stream=stream)
    options = {"tools": [PRICE], "temperature": 0, "max_output_tokens": 9, "stop": ["x"]}
    assert caller.ask(HumanMessage("Hi", name="诗人"), model=chat, **options).text == "One"
    caller.ask(model=chat)
    assert chat.seen[0][1:] == (["x"], 0, 9, {"tools": [{"type": "function", "function": PRICE}]})
    assert chat.seen[1][1:] == (None, 1, None, {})
    assert chat.seen[0][0][-1].name is None
    assert [event.text for event in caller.saw(Text)] == (["One", "Two"] if stream else [])


def test_a_refused_setting_is_dropped_on_any_model():
    chat, caller = scripted(ValueError("`stop` is not supported."), AIMessage("One. Two.")), Caller()
    assert caller.ask(model=chat, stop=[" Two"], thinking="high").text == "One."
    assert [stop for _, stop, *_ in chat.seen] == [[" Two"], None]
    assert ["stop" in caller.notices[0], "thinking" in caller.notices[1]] == [True, True]


def test_any_model_gets_none_of_geminis_signatures(serve):
    serve("gemini", "Hello.")
    chat = scripted(AIMessage("Welcome."))
    Caller().ask("Hi", Caller().ask(), "Thanks", model=chat)
    assert chat.seen[0][0][2] == AIMessage("Hello.")


def test_a_model_without_tools_says_so():
    caller = Caller()
    with pytest.raises(ModelError, match=r'"poet".*FakeListChatModel cannot call tools'):
        caller.ask(model=FakeListChatModel(responses=["Hi"]), tools=[PRICE])
    assert (caller.run.spent, caller.saw(ModelFinished)[0].answered) == (0, False)


def test_only_a_retryable_error_is_retried(monkeypatch):
    monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 0)
    assert Caller().ask(model=scripted(ModelAPIError("Busy"), AIMessage("Fine"))).text == "Fine"
    with pytest.raises(ModelError, match=r'"poet".*raised KeyError: .*oops') as caught:
        Caller().ask(model=scripted(KeyError("oops"), AIMessage("Never")))
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_traceback_shows_no_key(monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", key := "gsk_0123456789abcdef")
    with pytest.raises(ModelError, match=r"Sent \[secret\]") as caught:
        Caller().ask(model=scripted(ValueError(f"Sent {key}")))
    assert key not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("facts", [{"stop_reason": "max_tokens"}, {"done_reason": "length"}])
def test_other_providers_words_for_a_cut_off_reply(facts):
    with pytest.raises(ModelError, match="cut off"):
        Caller().ask(model=scripted(AIMessage("Half", response_metadata=facts)), max_output_tokens=1)


def test_every_call_gets_an_id_of_its_own():
    calls = [{"name": "price", "args": {}, "id": id} for id in (None, "", "same", "same")]
    ids = [call["id"] for call in Caller().ask(model=scripted(AIMessage("", tool_calls=calls))).tool_calls]
    assert (len(set(ids)), all(ids), ids[2]) == (4, True, "same")


def test_a_patient_model_has_no_time_out_and_is_told_to_stop(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MODEL_TIMEOUT", "0.000001")
    caller, left, ended = Caller(), threading.Event(), threading.Event()

    class Slow(Model):
        patient = True

        def attempt(self, request, on_text):
            caller.run.stopping.set()
            left.wait(30)
            try:
                on_text("More")
            except BaseException:
                ended.set()

    with pytest.raises(GraphDrained):
        caller.ask(model=Slow(None, "slow"))
    left.set()
    assert ended.wait(30)


def test_langgraphs_messages_mode_gets_tokens(serve, provider):
    server = serve(provider, "Roses are red.", "Violets are blue.")
    builder = StateGraph(MessagesState).add_node("poet", lambda _: {"messages": Caller().ask()})
    graph = builder.add_edge(START, "poet").compile()
    parts = [message for message, _ in graph.stream({"messages": "Go"}, stream_mode="messages")]
    assert all(isinstance(part, AIMessageChunk) for part in parts)
    assert [part.text for part in parts if part.text] == ["Rose", "s ar", "e re", "d."]
    graph.invoke({"messages": "Go"})
    assert [request.stream for request in server.requests] == [True, False]
