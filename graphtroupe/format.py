"""What is stored: the names of nodes, channels and routes, and the entries of a turn's log.

Stored conversations must open in every later version, so add to what is here and never rename it.
Nodes keep no record of where they are but the log, which is why a turn resumes from any checkpoint.
"""

from typing import Any, Literal, NotRequired, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

TURN_START = "turn.start"  # The first node of every turn.

# Our own channels.
LOG = "_log"
TURN = "_turn"
ACTIVE = "_active"
BRANCHES = "_branches"
EXACT = "_exact"
PAST = "_past"
FILES = "_files"
"""References to the files that were produced. A model's reply has its own under this name too."""

# The labels of conditional edges. A transfer's is `transfer_label`.
DONE = "done"
EXITED = "exit_loop"
AGAIN = "again"
SKIPPED = "skipped"

# Marks in a message's `response_metadata`.
WITHDRAWN = "withdrawn"
PARTS = "parts"
EXTRAS = "extras"
QUESTION = "graphtroupe_question"
"""On a question to the user and on its answer: the question's id."""
NOTES = "graphtroupe_kept"
"""A `Note` for each inner graph, by its name."""

CONTENT = "graphtroupe_answer"
"""In the value that resumes a question: the content of the message that answers it."""

COMPACTED = "graphtroupe_compacted"
"""In the metadata of a compacted turn's last checkpoint: its last step's `nodes`, and what they `wrote`."""

APPROVED = "approved"
"""In the journal, beside a `TurnStarted`: the calls that a person has just let run."""

# What the provider's client needs to send a message back. The rest is statistics.
_METADATA = ("model_provider", "output_version", "signed_by", "signed_after")
_ROLES = {"human": "user", "ai": "assistant"}


def transfer_label(name: str) -> str:
    return f"to {name}"


def join_name(parallel: str) -> str:
    return f"{parallel}.join"


def is_question(value: Any) -> bool:
    """Whether an interrupt's value comes from an `Ask` or from `ask_user`."""
    return isinstance(value, dict) and value.get("type") == "question" and {"span", "place"} <= value.keys()


def before_name(workflow: str) -> str:
    return f"{workflow}.before"


def after_name(workflow: str) -> str:
    return f"{workflow}.after"


class Call(TypedDict):
    """One tool call."""

    id: str
    """Ours: unique, and the same when the node is run again."""
    name: str
    args: dict[str, Any]
    wire_id: NotRequired[str]
    """The provider's. A call that a hand-written node makes has none."""
    problem: NotRequired[str]
    """Why it cannot be run."""


class Then(TypedDict, total=False):
    """What a reply asked for beside its tools: a transfer, or `exit_loop` with any answer."""

    transfer: str
    answer: dict[str, Any] | None


class Note(TypedDict):
    """What a built graph keeps between turns inside another graph."""

    keys: dict[str, Any]
    active: dict[str, str]
    steps: dict[str, Any]
    """For each `Step` that runs a graph, the notes on that graph's messages."""


class _Said(TypedDict):
    agent: str
    id: str
    text: str
    key: NotRequired[str | None]
    item_of: NotRequired[str | None]
    """The key of the `ForEach` that collected it."""


class AnswerEntry(_Said):
    kind: Literal["answer"]
    value: NotRequired[Any]
    """In stored form, unless it is text."""
    extras: NotRequired[Any]
    """The provider's signature on the text."""


class SummaryEntry(_Said):
    """A `Parallel`'s answer."""

    kind: Literal["summary"]
    parts: list[str]
    """The ids of the answers in it."""


class QuestionEntry(TypedDict):
    """A question to the user, with its answer. Each try at an answer has its own."""

    kind: Literal["question"]
    agent: str
    id: str
    text: str
    answer: str
    attachments: NotRequired[list[dict[str, Any]]]
    """As content blocks."""
    call: NotRequired[str]
    """The call of `ask_user`."""
    value: NotRequired[Any]
    """The answer that an `Ask` took, in stored form."""
    key: NotRequired[str]


class FilesEntry(TypedDict):
    """A tool call, a step or a model produced files."""

    kind: Literal["files"]
    agent: str
    call: str | None
    files: list[dict[str, Any]]
    """References, as in `files/stored.py`."""


class WroteEntry(TypedDict):
    """A key was written, with no answer."""

    kind: Literal["wrote"]
    key: str


class WithdrawEntry(TypedDict):
    """The agent's earlier answers are void."""

    kind: Literal["withdraw"]
    agent: str


class CallEntry(TypedDict):
    """A reply that calls tools."""

    kind: Literal["call"]
    agent: str
    span: str
    message: dict[str, Any]
    """From `stored_reply`."""
    calls: list[Call]
    then: Then | None


class ResultEntry(TypedDict):
    kind: Literal["result"]
    agent: str
    call: str
    text: str
    error: str | None
    unseen: NotRequired[bool]
    """True if no `ToolFinished` event holds the text."""
    exits: NotRequired[bool]
    """True if the call ended the loop. The keys that it wrote are in the same update as this entry."""


class UsedEntry(TypedDict):
    """A reply that called tools, with their results, on its way to `_past` or in it."""

    kind: Literal["used"]
    agent: str
    call: str
    """Our id of its first call."""
    message: dict[str, Any]
    results: list[str]
    turn: NotRequired[str]
    after: NotRequired[str]
    """The id of the message that it follows in the conversation."""
    short: NotRequired[bool]
    dropped: NotRequired[int]
    """The number of calls, up to here, of which only this entry is left."""


class RecapEntry(TypedDict):
    """An agent's summary of earlier turns, on its way to `_past` or in it."""

    kind: Literal["recap"]
    agent: str
    text: str
    """Empty if the first try at one failed."""
    after: str | None
    """The id of the last message that it covers."""


class TransferEntry(TypedDict):
    kind: Literal["transfer"]
    agent: str
    to: str
    tell: bool
    """Whether the target is told who handed over."""


class ActiveEntry(TypedDict):
    """The specialist, if any, that keeps a supervisor's next turn."""

    kind: Literal["active"]
    agent: str
    to: str | None


class ExitEntry(TypedDict):
    """`exit_loop` was called. The next `RoundEntry` uses it up."""

    kind: Literal["exit"]


class RoundEntry(TypedDict):
    kind: Literal["round"]
    loop: str
    round: int
    outcome: Literal["exited", "exhausted"] | None


class SkippedEntry(TypedDict):
    """An optional branch failed. It goes no further than the join."""

    kind: Literal["skipped"]
    agent: str


class ItemsEntry(TypedDict):
    """A `ForEach` began or, with no span, ended."""

    kind: Literal["items"]
    block: str
    span: str | None
    over: NotRequired[str]


class ItemEntry(TypedDict):
    kind: Literal["item"]
    block: str
    index: int
    value: Any
    entries: list["Entry"]


class CollectedEntry(TypedDict):
    """A `ForEach`'s answers, as the result of the tool call or item that it is in."""

    kind: Literal["collected"]
    value: list[Any]


class KeptEntry(TypedDict):
    """What the built graphs inside a step keep."""

    kind: Literal["kept"]
    step: str
    notes: dict[str, Note]


class SpentEntry(TypedDict):
    """A task's model calls, for the budget after a resume."""

    kind: Literal["spent"]
    task: str
    calls: int
    cost: NotRequired[float | None]
    """In US dollars, if it is known."""


class RouteEntry(TypedDict):
    """The conditional edge to take, or the tasks to start: each a name and a packet."""

    kind: Literal["route"]
    block: NotRequired[str]
    to: NotRequired[str]
    send: NotRequired[list[list[Any]]]


Spoken = AnswerEntry | SummaryEntry
Entry = (
    Spoken
    | QuestionEntry
    | FilesEntry
    | WroteEntry
    | WithdrawEntry
    | CallEntry
    | ResultEntry
    | UsedEntry
    | RecapEntry
    | TransferEntry
    | ActiveEntry
    | ExitEntry
    | RoundEntry
    | SkippedEntry
    | ItemsEntry
    | ItemEntry
    | CollectedEntry
    | KeptEntry
    | SpentEntry
    | RouteEntry
)


def stored_reply(reply: AIMessage) -> dict[str, Any]:
    """The reply as JSON-shaped data, from which its provider's client can send it back."""
    message = reply.model_dump(include={"content", "additional_kwargs", "tool_calls", "invalid_tool_calls"})
    metadata = {name: reply.response_metadata[name] for name in _METADATA if name in reply.response_metadata}
    return {**message, "response_metadata": metadata}


def message_data(message: BaseMessage, results: dict[str, str] | None = None) -> dict[str, Any]:
    """A message as events, recordings and the digests of receipts hold it."""
    data: dict[str, Any] = {"role": _ROLES.get(message.type, message.type), "text": str(message.text)}
    if isinstance(message, ToolMessage):
        data["name"] = message.name
        if results and results.get(message.id or "") == message.content:
            data["result"] = message.id
            del data["text"]
    elif isinstance(message, AIMessage) and message.tool_calls:
        data["tool_calls"] = [{"name": call["name"], "args": call["args"]} for call in message.tool_calls]
    if isinstance(message.content, list):
        images = [block for block in message.content if isinstance(block, dict) and block["type"] == "image"]
        if images:
            data["images"] = [block.get("extras", {}).get("name", "image") for block in images]
        if files := [name for block in message.content if (name := file_name(block))]:
            data["files"] = files
    return data


def file_name(block: Any) -> str | None:
    """The name, if the block is a file of ours that is no image."""
    is_file = isinstance(block, dict) and block.get("type") in ("file", "audio", "text-plain")
    return (block.get("extras") or {}).get("name") if is_file else None
