"""The agent patterns of Google's ADK, compiled to native LangGraph graphs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphtroupe.attachments import Attachment
    from graphtroupe.compile.build import build
    from graphtroupe.declare.blocks import (
        Agent,
        Ask,
        Block,
        ForEach,
        Loop,
        Parallel,
        Sequential,
        Step,
        Switch,
    )
    from graphtroupe.declare.context import Context
    from graphtroupe.declare.options import Generation, History, Hooks, Tool, ask_user, exit_loop
    from graphtroupe.errors import WiringError
    from graphtroupe.files.file import File
    from graphtroupe.models.request import ModelRequest
    from graphtroupe.nodes.hand_written import ask_model, call_tool
    from graphtroupe.sessions.pruning import Pruned
    from graphtroupe.sessions.result import Result
    from graphtroupe.sessions.session import Session
    from graphtroupe.sessions.steps import ForkPoint
    from graphtroupe.sessions.streams import AsyncStream, Stream
    from graphtroupe.sessions.timeline import Usage
    from graphtroupe.storage.store import Conversation

__all__ = [
    "Agent",
    "Ask",
    "AsyncStream",
    "Attachment",
    "Block",
    "Context",
    "Conversation",
    "File",
    "ForEach",
    "ForkPoint",
    "Generation",
    "History",
    "Hooks",
    "Loop",
    "ModelRequest",
    "Parallel",
    "Pruned",
    "Result",
    "Sequential",
    "Session",
    "Step",
    "Stream",
    "Switch",
    "Tool",
    "Usage",
    "WiringError",
    "ask_model",
    "ask_user",
    "build",
    "call_tool",
    "exit_loop",
]

# Names are imported on first use, so that `graphtroupe list` does not wait for LangGraph.
_MODULES = {
    "compile.build": ("build",),
    "sessions.session": ("Session",),
    "declare.blocks": (
        "Agent",
        "Ask",
        "Block",
        "ForEach",
        "Loop",
        "Parallel",
        "Sequential",
        "Step",
        "Switch",
    ),
    "declare.context": ("Context",),
    "declare.options": ("Generation", "History", "Hooks", "Tool", "ask_user", "exit_loop"),
    "attachments": ("Attachment",),
    "files.file": ("File",),
    "models.request": ("ModelRequest",),
    "sessions.pruning": ("Pruned",),
    "sessions.result": ("Result",),
    "sessions.streams": ("AsyncStream", "Stream"),
    "sessions.timeline": ("Usage",),
    "sessions.steps": ("ForkPoint",),
    "storage.store": ("Conversation",),
    "errors": ("WiringError",),
    "nodes.hand_written": ("ask_model", "call_tool"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("build", "Session"):
            importlib.import_module(f"{__name__}.common.importing").import_langgraph_lightly()
        for module, names in _MODULES.items():
            if name in names:
                found = importlib.import_module(f"{__name__}.{module}")
                return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
