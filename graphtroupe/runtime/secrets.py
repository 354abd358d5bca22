"""The old name of `graphtroupe.common.secrets`."""

from graphtroupe.common.secrets import hiding, masked, redacted

__all__ = ["hiding", "masked", "redacted"]
