"""The `graphtroupe` command."""

from ui.cli.entry import main

__all__ = ["main"]
