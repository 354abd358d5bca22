"""The old name of `hooks`."""

from graphtroupe.nodes.hooks import describe

__all__ = ["describe"]
