"""The old name of `graphtroupe.runtime.threads`, from which the first scenarios imported."""

from graphtroupe.runtime.threads import submit

__all__ = ["submit"]
