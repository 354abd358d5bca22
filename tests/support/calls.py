"""Calls a model as a node would, with no graph around it."""

from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage, messages_from_dict

from graphtroupe.events import Notice
from graphtroupe.models.call import call_model
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run, RunOptions

SYSTEM = SystemMessage('You are the agent "poet".')
PRICE = {
    "name": "price",
    "description": "The price of a share.",
    "parameters": {"type": "object", "properties": {"symbol": {"type": "string"}}, "required": ["symbol"]},
}
VERDICT = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


class Caller:
    """One run of the agent `poet`, with the settings as they are now."""

    def __init__(self, api_key=None, on_event=None, **options):
        self.events = []
        self.on_event = on_event
        self.run = Run(options=RunOptions(**options), api_key=api_key, listener=self._hear)
        self.frame = Frame(self.run, path=("team", "poet"), task="t")

    def _hear(self, event):
        self.events.append(event)
        if self.on_event:
            self.on_event(event)

    def ask(self, *messages, model=None, **options):
        said = [HumanMessage(it) if isinstance(it, str | list) else it for it in messages or ["Hello"]]
        request = ModelRequest([SYSTEM, *said], **options)
        return call_model(self.frame, resolve(model, self.frame), request, [{"role": "user"}])

    def saw(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notices(self):
        return [event.text for event in self.saw(Notice)]


def stored(message):
    """The message after a trip through a checkpoint."""
    return messages_from_dict([{"type": message.type, "data": message.model_dump(mode="json")}])[0]


def results(reply, *texts):
    return [ToolMessage(text, tool_call_id=c["id"]) for c, text in zip(reply.tool_calls, texts, strict=True)]
