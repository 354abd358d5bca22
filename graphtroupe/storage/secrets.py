"""Moved to `graphtroupe.runtime.secrets`."""

from graphtroupe.runtime.secrets import hiding, masked, redacted

__all__ = ["hiding", "masked", "redacted"]
