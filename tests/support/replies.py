"""What a `FakeProvider` is asked, and what it can be told to answer. See `providers.py`."""

import threading
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Call:
    name: str
    args: dict | str
    """A string goes out as it is on the OpenAI wire, to imitate broken JSON."""
    id: str | None = field(default=None, compare=False)


@dataclass
class Message:
    role: str
    """`user`, `assistant` or `tool`. Users' messages in a row arrive as one, joined by blank lines."""
    text: str = ""
    """For a tool result, its text, or its JSON where Gemini was sent an object."""
    calls: list[Call] = field(default_factory=list)
    name: str | None = None
    """The tool that a result comes from."""
    images: list[bytes] = field(default_factory=list)
    files: list[bytes] = field(default_factory=list)
    """PDFs and sounds that came in their own form."""


@dataclass
class Request:
    """One request, the same for every wire format. `body` has the JSON as it came."""

    provider: str
    model: str
    key: str
    stream: bool
    body: dict = field(repr=False)
    size: int = 0
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, dict] = field(default_factory=dict)
    """Each tool's JSON schema, by name."""
    schema: dict | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    thinking: str | int | None = None
    """The level or the budget, in the provider's own terms."""
    path: str = ""
    nudged: bool = False
    """True if it ended on our line about an empty reply, which `messages` leaves out."""

    @property
    def agent(self):
        prefix = 'You are the agent "'
        return self.system[len(prefix) :].partition('"')[0] if self.system.startswith(prefix) else ""

    @property
    def last(self):
        return self.messages[-1]

    @property
    def text(self):
        """The system text and every message."""
        return "\n\n".join([self.system, *(message.text for message in self.messages)])

    @property
    def results(self):
        """The text of each tool result."""
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def files(self):
        return [file for message in self.messages for file in message.files]

    @property
    def images(self):
        return [image for message in self.messages for image in message.images]


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    finish: str = "STOP"
    """Gemini's word for it, translated for the others."""
    reasoning: str | None = None
    cut: str | None = None
    """Break off halfway: `reset` drops the connection, `clean` ends it properly, `error` sends one."""
    pause: threading.Event | None = None
    """Wait for this after the first streamed piece, or before an unstreamed reply."""

    def __add__(self, other):
        other = Reply(other) if isinstance(other, str) else other
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)

    def __radd__(self, text):
        return Reply(text) + self


@dataclass
class HttpError(Exception):
    status: int
    message: str
    delay: float | None = None
    daily: bool = False
    body: object = None
    """The whole body, for a service with errors of its own shape."""


@dataclass(frozen=True)
class Raw:
    """A reply as it goes on the wire: one object, or each object of a stream."""

    data: dict | list[dict]


def call(name, /, **args):
    """A tool call. Add calls and text with `+`."""
    return Reply(calls=(Call(name, args),))


def transfer(agent):
    return call("transfer_to_agent", agent_name=agent)


def rate_limit(seconds=0.01):
    return HttpError(429, "Too many requests.", delay=seconds)


def server_error(status=503):
    return HttpError(status, "The model is overloaded.")


def bad_request(message="Request contains an invalid argument."):
    return HttpError(400, message)


def cut(text="This reply never gets to its end.", how="reset"):
    return Reply(text, cut=how)


HANG = object()
DAILY_QUOTA = HttpError(429, "You exceeded your current quota.", delay=30, daily=True)
EMPTY = Reply()
SAFETY = Reply(finish="SAFETY")
BLOCKED_PROMPT = Reply(finish="BLOCKED_PROMPT")
MAX_TOKENS = Reply("This reply was cut o", finish="MAX_TOKENS")
MALFORMED = Reply(finish="MALFORMED_FUNCTION_CALL")
