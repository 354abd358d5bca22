"""The earlier home of `declaration`, kept so that its import still works."""

from graphtroupe.models.gemini.wire import declaration

__all__ = ["declaration"]
