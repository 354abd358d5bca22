"""What a server and its client agree on, beyond the standard API."""

from typing import Any

from graphtroupe import errors
from graphtroupe.events import from_json
from graphtroupe.files.stored import Read
from graphtroupe.sessions.journal import parsed
from graphtroupe.sessions.result import Result, by_name

ID_FIELD, CONTENT_FIELD = "graphtroupe_message_id", "graphtroupe_message_content"
"""In a served run's context. Only our own client gives the second: it digests inputs before they are JSON."""
NEW_TURN_FIELD = "graphtroupe_new_turn"
"""Also in the context: true if the input starts a turn even though a question waits."""

_KINDS = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type)
    and issubclass(kind, errors.UsageError | errors.BusyError | errors.StorageError | errors.RunError)
}


def error_kind(error: BaseException) -> str:
    """The name of its nearest class in `graphtroupe.errors`."""
    return next((kind.__name__ for kind in type(error).__mro__ if kind in _KINDS.values()), "RunError")


def error_of(kind: str, message: str) -> errors.GraphtroupeError:
    return _KINDS.get(kind, errors.RunError)(message)


def result_to_json(result: Result) -> dict[str, Any]:
    asked = {"asked": result.asked.to_json()} if result.asked else {}
    return {**result.to_json(), **asked, "approvals": [each.to_json() for each in result.approvals]}


def result_from_json(data: dict[str, Any], read: Read = lambda _: None) -> Result:
    data = {"cost": None, **data, "approvals": parsed(data["approvals"])}
    data.pop("question", None)
    data["asked"] = from_json(data.get("asked"))
    data["files"] = by_name(data.get("files", ()), read)
    return Result(**data)
