"""The old name of `graphtroupe.runtime.effects`, from which the first scenarios imported."""

from graphtroupe.runtime.effects import current_effects as outside

__all__ = ["outside"]
