"""The old name of `graphtroupe.common.forking`."""

from graphtroupe.common.forking import reset_after_fork

__all__ = ["reset_after_fork"]
