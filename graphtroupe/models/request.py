"""What is asked of a model, whatever the provider."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from graphtroupe.settings import Thinking


@dataclass
class ModelRequest:
    """One request. A `before_model` hook may change it in place."""

    messages: list[BaseMessage]
    """A system message, then the conversation. It ends on user or tool content."""
    tools: Sequence[dict[str, Any]] = ()
    """Each has a `name`, a `description` and its `parameters` as a JSON schema."""
    schema: dict[str, Any] | None = None
    """The JSON schema of the final answer. The system message states it too."""
    temperature: float | None = None
    max_output_tokens: int | None = None
    stop: Sequence[str] = ()
    thinking: Thinking | None = None
    """None leaves it to `GRAPHTROUPE_THINKING`, and then to the default for the model."""
    may_be_empty: bool = False
    """True if a reply with no text and no call is an answer, and is not to be asked for again."""
    may_be_cut_off: bool = False
    """True if text that stops at the output limit is an answer. A call that does so never is."""
    shared_instruction: str = ""
    """The part of the system message that the graph gives to all its agents."""
