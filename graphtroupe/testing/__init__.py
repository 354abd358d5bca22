"""Test agents without a provider: script the model's replies, or replay a recorded run."""

from graphtroupe.testing.scripted import ScriptedModel, ScriptError, call

__all__ = ["ScriptError", "ScriptedModel", "call"]
