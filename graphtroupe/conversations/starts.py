"""What a run begins with: a new message, or a turn to finish."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import HumanMessage

from graphtroupe.attachments import load_attachment
from graphtroupe.check.wiring import wiring_of
from graphtroupe.conversations.execution import Start
from graphtroupe.declare.blocks import as_tuple
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.events import TurnStarted
from graphtroupe.nodes.turn import check_message, clean_inputs
from graphtroupe.runtime.run import Run
from graphtroupe.storage.store import Conversation

MAX_ATTACHMENTS = 16

_TITLE_CHARS = 80


def new_turn(
    graph: Graph, run: Run, row: Conversation, text: Any, attachments: Any, inputs: Mapping[str, Any] | None
) -> Start:
    """Raises `UsageError` before anything is stored."""
    if not isinstance(text, str):
        raise UsageError(f"A message is text, not {type(text).__name__}.")
    # Half a surrogate pair, from a terminal in another encoding, could be neither sent nor stored.
    text = run.redact(text).encode(errors="replace").decode()
    sources = _sources(attachments)
    if len(sources) > MAX_ATTACHMENTS:
        raise UsageError(f"The message has {len(sources)} attachments; the limit is {MAX_ATTACHMENTS}.")
    check_message([HumanMessage(text)], optional=bool(sources or inputs))
    images = [load_attachment(source) for source in sources]
    blocks: list[Any] = [{"type": "text", "text": text}, *(image.block() for image in images)]

    given = dict(inputs or {})
    if wiring := wiring_of(graph):
        given = clean_inputs(wiring, given, held=wiring.keys if row.turns else ())
    names = [image.name for image in images]
    title = row.title or " ".join((text or ", ".join(names) or str(given)).split())[:_TITLE_CHARS]
    return Start(
        replace(row, title=title, turns=row.turns + 1, updated=time.time()),
        {**given, "messages": [HumanMessage(blocks if images else text)]},
        TurnStarted(message=text, attachments=names),
    )


def _sources(attachments: Any) -> Sequence[Any]:
    match attachments:
        case bytes() | (str(), bytes()):
            return [attachments]
    return as_tuple(attachments)
